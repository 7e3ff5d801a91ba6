// The operations that need batch mode, to hide scratch images and to work on an inactive window.
// Batch mode is global, and ends with the macro that started it. As a separate macro, this one ends
// while its caller holds the image lock. See tjRunStep.

lines = split(getArgument(), "\n");
step = split(lines[0]);
tjLoadContext(lines[1]);
tjRequestDirectory = substring(lines[2], 1);
if (!isOpen(tjImage))
    return "closed";
activeImage = getImageID();
setBatchMode(true);
tjSelectImage();

isDone = true;
if (step[0] == "snapshot")
    tjWriteSnapshot(step[1]);
else if (step[0] == "snapshot-movie")
    tjWriteMovieSnapshots(step[1]);
else if (step[0] == "register-movie")
    tjRegisterMovie(replace(step[1], ".*_", ""));
else if (step[0] == "export-frame")
    tjExportFrame(parseInt(step[1]));
else if (step[0] == "export-selection")
    tjExportSelection();
else if (step[0] == "export-roi-manager")
    tjExportRoiManager();
else if (step[0] == "export-state")
    tjExportState();
else if (step[0] == "export-overlay")
    tjExportOverlay();
else if (step[0] == "import-overlay")
    isDone = tjImportOverlay();
else
    tjStoreOptions();
if (isOpen(activeImage) && is("Batch Mode"))
    selectImage(activeImage); // for a caller that is in batch mode itself
if (!isDone)
    return "stale";
return "ok" + tjRequest;

// The user can close the window at any time.
function tjSelectImage() {
    if (!isOpen(tjImage))
        exit();
    selectImage(tjImage);
}

function tjStoreOptions() {
    Property.set("tj-skeleton", tjOptions);
    Property.set("tj-skeleton" + tjGetFrameSuffix(tjFrame), tjOptions);
}

function tjWriteSnapshot(content) {
    directory = "" + tjGetSnapshotsDirectory() + tjSnapshot + File.separator;
    File.makeDirectory(tjGetSnapshotsDirectory());
    File.makeDirectory(directory);
    hasSelection = selectionType() >= 0;
    if (hasSelection) {
        Roi.copy;
        Roi.remove;
    }
    if (content == "file" && tjIsUnmodifiedTiffStack()) {
        // Copying a stack takes as long as analysing it. Python compares the file's mean and sample.
        Stack.getStatistics(count, mean);
        tjAddField("content", "file");
        tjAddField("mean", d2s(mean, 9));
    } else
        tjSaveFrame(directory, tjIsEqual(content, "channels"));
    if (hasSelection)
        Roi.paste;
    File.saveString(tjDescription + tjRequest, directory + "request.txt");
    tjRequest = "";
}

// Saves tjFrame, which need not be the displayed one, as tjSnapshot.
function tjWriteFrameSnapshot() {
    Stack.getPosition(channel, slice, displayedFrame);
    Stack.setFrame(tjFrame);
    tjDescription = "" + tjDescribeImage(tjFrame);
    Stack.setFrame(displayedFrame);
    tjWriteSnapshot("channels");
}

function tjWriteMovieSnapshots(token) {
    getDimensions(width, height, channels, slices, frames);
    for (tjFrame = 1; tjFrame <= frames; tjFrame++) {
        tjSnapshot = "" + tjFormatSnapshotName(tjFrame, token);
        tjWriteFrameSnapshot();
        tjSetShared("new description " + tjImage + " " + tjFrame, tjDescription);
    }
}

// Gives every frame its new snapshot, and the options and selection with which tjFrame was run.
function tjRegisterMovie(token) {
    getDimensions(width, height, channels, slices, frames);
    tjOptions = "" + tjReadStoredOptions(tjFrame);
    memo = "" + Property.get("tj-skeleton-memo" + tjGetFrameSuffix(tjFrame));
    tjSetShared("tracked " + tjImage, tjFrame);
    for (tjFrame = 1; tjFrame <= frames; tjFrame++) {
        tjSnapshot = "" + tjFormatSnapshotName(tjFrame, token);
        tjDescription = "" + tjSwapShared("new description " + tjImage + " " + tjFrame, "");
        tjRegisterSnapshot();
        tjStoreOptions();
        Property.set("tj-skeleton-memo" + tjGetFrameSuffix(tjFrame), memo);
    }
}

// Exports the options, memo and snapshot of `frame`, which is then saved wherever tjFrame is.
function tjExportFrame(frame) {
    tjOptions = "" + tjReadStoredOptions(tjFrame);
    keys = newArray("folder", "corrected", "save");
    values = newArray(keys.length);
    for (i = 0; i < keys.length; i++)
        values[i] = "" + tjGetOption(keys[i]);
    tjFrame = frame;
    tjOptions = "" + tjReadStoredOptions(tjFrame);
    for (i = 0; i < keys.length; i++)
        tjSetOption(keys[i], values[i]);
    tjStoreOptions();
    tjSnapshot = "" + tjGetShared("snapshot " + tjImage + " " + tjFrame);
    if (!File.exists("" + tjGetSnapshotsDirectory() + tjSnapshot + File.separator + "request.txt")) {
        tjSnapshot = "" + tjFormatSnapshotName(tjFrame, tjCreateUniqueName());
        tjWriteFrameSnapshot();
        tjRegisterSnapshot();
    }
    tjRequest = tjOptions + " memo=" + Property.get("tj-skeleton-memo" + tjGetFrameSuffix(tjFrame));
    tjAddField("frame", tjFrame);
    tjAddField("snapshot", tjSnapshot);
}

function tjIsUnmodifiedTiffStack() {
    getDimensions(width, height, channels, slices, frames);
    isTiff = matches(toLowerCase(getInfo("image.filename")), ".*\\.tiff?");
    isDefaultProjection = matches("" + tjGetOption("projection") + tjGetOption("axes"), "\\s*(surface)?\\s*");
    if (!isTiff || !isDefaultProjection)
        return false;
    return (frames == 1 && nSlices > 1 && bitDepth() <= 16 && !is("changes") && !is("Virtual Stack"));
}

// Saves tjFrame. Only the traced channel is saved if no other is needed.
function tjSaveFrame(directory, needsAllChannels) {
    getDimensions(width, height, channels, slices, frames);
    hasAxes = !tjIsEqual(String.trim("" + tjGetOption("axes")), "");
    if (hasAxes || String.trim("" + tjGetOption("measure_channel") + tjGetOption("nuclei_channel")) != "")
        needsAllChannels = true;
    channel = parseInt(tjGetOption("channel"));
    range = "";
    tjAddField("content", "all");
    if (Stack.isHyperstack || is("composite")) {
        range = " frames=" + tjFrame;
        if (!needsAllChannels && channel >= 1 && channel <= channels && bitDepth() != 24) {
            range = range + " channels=" + channel;
            tjAddField("content", "channel");
        }
    } else if (frames == nSlices && frames > 1 && !hasAxes)
        range = " range=" + tjFrame + "-" + tjFrame;

    hasOverlay = Overlay.size > 0;
    if (hasOverlay) { // a large one is slow to duplicate
        Overlay.copy;
        Overlay.remove;
    }
    run("Duplicate...", "title=tj-skeleton duplicate" + range);
    copy = getImageID();
    tjSelectImage();
    if (hasOverlay)
        Overlay.paste;

    selectImage(copy);
    saveAs("Tiff", directory + "stack.tif");
    if (!hasAxes)
        tjSaveProjection(directory, tjGetOption("projection"), tjGetOption("slices"));
    close();
    tjSelectImage();
}

// Saves ImageJ's projection of the active stack. With one slice, ImageJ would project the channels.
function tjSaveProjection(directory, method, range) {
    methods = newArray("max", "Max Intensity", "min", "Min Intensity", "sum", "Sum Slices",
        "avg", "Average Intensity", "sd", "Standard Deviation", "median", "Median");
    getDimensions(width, height, channels, slices, frames);
    first = 1;
    last = slices;
    if (matches(range, "\\s*\\d+\\s*-\\s*\\d+\\s*")) {
        limits = split(range, "- ");
        first = parseInt(limits[0]);
        last = parseInt(limits[1]);
    } else if (range != "all" && range != "")
        return;
    if (nSlices != slices || bitDepth() == 24 || first < 1 || first >= last || last > slices)
        return;
    stack = getImageID();
    for (i = 0; i < methods.length; i += 2)
        if (methods[i] == method) {
            run("Z Project...", "start=" + first + " stop=" + last + " projection=[" + methods[i + 1] + "]");
            saveAs("Tiff", directory + "projection.tif");
            tjAddField("projected_slices", "" + first + "-" + last);
            close();
            selectImage(stack);
        }
}

function tjAddSelectionField() {
    getSelectionCoordinates(x, y);
    name = Roi.getName;
    tjRequest = tjRequest + tjFormatShape(selectionType(), name, x, y);
}

// An area is exported as a mask, because it may be an oval or have holes.
function tjExportSelection() {
    if (is("area")) {
        Roi.copy;
        newImage("tj-skeleton", "8-bit black", getWidth(), getHeight(), 1);
        Roi.paste;
        changeValues(0, 0, 255);
        Roi.getBounds(x, y, width, height);
        left = minOf(maxOf(x - 1, 0), getWidth() - 1);
        top = minOf(maxOf(y - 1, 0), getHeight() - 1);
        makeRectangle(left, top, width + 3, height + 3);
        run("Crop");
        tjAddField("selection_offset", "" + left + " " + top);
        saveAs("Tiff", tjRequestDirectory + "selection.tif");
        close();
    } else if (selectionType() >= 0)
        tjAddSelectionField();
}

// The ROIs are read on a scratch image, so that the user's selection is not changed.
function tjExportRoiManager() {
    selectedIndices = split(call("ij.plugin.frame.RoiManager.getIndexesAsString"));
    newImage("tj-skeleton", "8-bit black", getWidth(), getHeight(), 1);
    for (i = 0; i < RoiManager.size; i++) {
        roiManager("select", i);
        tjAddSelectionField();
    }
    roiManager("deselect");
    if (selectedIndices.length > 0)
        roiManager("select", selectedIndices);
    close();
}

// Changes whenever a reply is shown, or the number of overlay items changes.
function tjGetOverlayVersion() {
    return "" + tjGetShared("overlay " + tjImage) + "-" + d2s(Overlay.size, 0);
}

function tjExportState() {
    if (tjOptions == "") {
        tjRequest = "" + tjReadStoredOptions(tjFrame);
        tjAddField("snapshot", tjGetShared("snapshot " + tjImage + " " + tjFrame));
    }
    tjRequest = tjRequest + " memo=" + Property.get("tj-skeleton-memo" + tjGetFrameSuffix(tjFrame));
    if (Overlay.size < 10000)
        tjExportOverlay();
    else
        tjAddOverlayFields(false); // Python keeps a record of a large overlay
}

function tjAddOverlayFields(isExported) {
    tjAddField("overlay_version", tjGetOverlayVersion());
    tjAddField("overlay_exported", isExported);
}

function tjExportOverlay() {
    tjAddOverlayFields(true);
    path = tjRequestDirectory + "overlay.tif";
    isDeleted = File.delete(path);
    if (Overlay.size == 0)
        return;
    Overlay.copy;
    newImage("tj-skeleton", "8-bit black", 1, 1, 1);
    Overlay.paste;
    saveAs("Tiff", path);
    close();
}

// Returns false if the reply was computed for another state of the overlay.
function tjImportOverlay() {
    tjReply = split(File.openAsString(tjRequestDirectory + "reply.txt"), "\r\n");
    update = split(tjGetReplyLine("overlay")); // method, expected version, new token
    if (!tjIsEqual(tjGetOverlayVersion(), update[1]))
        return false;
    tjSetShared("overlay " + tjImage, "unknown");
    if (update[0] == "replace")
        tjReplaceOverlay();
    else if (!tjPatchOverlay())
        return false;
    tjSetShared("overlay " + tjImage, update[2]);
    Property.set("tj-skeleton-memo" + tjGetFrameSuffix(tjFrame), tjGetReplyLine("memo"));
    if (tjOptions != "") {
        tjStoreOptions();
        tjRegisterSnapshot();
    }
    return true;
}

function tjReplaceOverlay() {
    open(tjRequestDirectory + "added.tif");
    hasOverlay = Overlay.size > 0;
    if (hasOverlay)
        Overlay.copy;
    close();
    tjSelectImage();
    if (hasOverlay)
        Overlay.paste;
    else
        Overlay.remove;
}

// Returns false if the user has reordered the overlay. A pasted overlay is the same object, so it is
// modified through a scratch image, which is not redrawn.
function tjPatchOverlay() {
    removed = split(File.openAsString(tjRequestDirectory + "removed.txt")); // index, name, ...
    Overlay.copy;
    open(tjRequestDirectory + "added.tif");
    carrier = getImageID();
    addedCount = Overlay.size;
    newImage("tj-skeleton", "8-bit black", 1, 1, 1);
    scratch = getImageID();
    Overlay.paste;
    isConsistent = true;
    for (i = 0; i < removed.length && isConsistent; i += 2) {
        Overlay.activateSelection(parseInt(removed[i]));
        if (selectionType() >= 0) // ImageJ cannot select an item of size 0
            isConsistent = tjIsEqual("" + Roi.getName, removed[i + 1]);
        if (isConsistent)
            Overlay.removeSelection(parseInt(removed[i]));
    }
    for (i = 0; i < addedCount; i++) {
        selectImage(carrier);
        Overlay.activateSelection(i);
        if (selectionType() >= 0)
            Roi.copy;
        selectImage(scratch);
        Roi.paste;
        Overlay.addSelection;
    }
    close();
    selectImage(carrier);
    close();
    tjSelectImage();
    Overlay.paste;
    return isConsistent;
}
