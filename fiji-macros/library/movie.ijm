// Tracking a window that has a time axis. Each frame is analysed and corrected as an image is, and
// Python then links the frames' records. See `movie.py`.

// Saves every frame, sets tjSnapshot to that of tjFrame, and returns the movie's cell diameter.
function tjSnapshotMovie(frameCount) {
    token = "" + tjCreateUniqueName();
    tjBeginRequest("estimate");
    tjRunPixelStep("snapshot-movie " + token);
    names = "";
    for (frame = 1; frame <= frameCount; frame++)
        names = names + " " + tjFormatSnapshotName(frame, token);
    tjSnapshot = "" + tjFormatSnapshotName(tjFrame, token);
    tjAddField("snapshot", tjSnapshot);
    tjAddField("snapshots", names);
    tjSendRequest();
    tjDeleteRequest();
    return "" + tjGetReplyLine("movie-diameter");
}

// Follows tjUpdateDisplay. If that showed a frame of a tracked movie, this analyses the frames that
// are out of date, and shows all frames if the tracks have changed or `showsAlways` is true.
function tjUpdateTracks(showsAlways) {
    if (!tjHasReplyLine("tracked"))
        return;
    frameCount = parseInt(tjGetReplyLine("tracked"));
    frames = newArray(0);
    do {
        for (i = 0; i < frames.length; i++) {
            showStatus("TJ Skeleton is analysing time point " + frames[i] + " of " + frameCount + "...");
            showProgress(i, frames.length);
            if (!tjSendFrameRequest("analyze", frames[i], ""))
                return;
        }
        showProgress(1);
        showStatus("TJ Skeleton is tracking...");
        names = "";
        for (frame = 1; frame <= frameCount; frame++)
            names = names + " " + replace("" + tjGetShared("snapshot " + tjImage + " " + frame), "^$", "none");
        if (!tjSendFrameRequest("track", tjFrame, names))
            return;
        frames = split("" + tjGetReplyLine("unanalysed"));
    } while (frames.length > 0);
    showStatus("TJ Skeleton has finished.");
    if (showsAlways || tjHasReplyLine("changed")) {
        tjBeginRequest("show");
        tjAddField("all_frames", 1);
        tjUpdateDisplay();
    }
}

// Returns false if the window has been closed.
function tjSendFrameRequest(command, frame, snapshotNames) {
    tjBeginRequest(command);
    tjAddField("snapshots", snapshotNames);
    isOpenImage = tjRunStep("export-frame " + frame);
    if (isOpenImage)
        tjSendRequest();
    else if (tjIsCalledByMacro)
        tjFailCommand("The image was closed, or Escape was pressed, before it was tracked.");
    tjDeleteRequest();
    if (tjHasReplyLine("missing"))
        tjFailCommand("The image or its saved settings have changed. Choose Run TJ Skeleton again.");
    return isOpenImage;
}

// Adds `edit` to the request. "undo" removes a link correction if that was the window's last edit.
function tjAddEditField(edit) {
    history = "" + tjGetShared("history " + tjImage);
    isLink = matches(edit, "link|divide|unlink");
    if (edit == "undo" && endsWith(history, "L"))
        edit = "undo-link";
    if (edit == "undo-link")
        history = replace(history, "L(F*)$", "$1");
    else if (edit == "undo")
        history = replace(history, "F$", "");
    else if (isLink)
        history = history + "L";
    else
        history = history + "F";
    tjSetShared("history " + tjImage, history);
    tjAddField("edit", edit);
    tjAddField("frames", tjGetDescribedField("frames"));
}
