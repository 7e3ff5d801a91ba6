// The stages of a command: journal a gesture, update the display, and wait for background work.

function tjRequireTracedImage() {
    if (tjOptions == "")
        tjFailCommand("This image has not been traced. Choose Run TJ Skeleton first.");
    if ("" + tjGetOption("folder") == "")
        tjSetOption("folder", tjGetDefaultDirectory());
}

// After its first correction, an image's results are saved, and later runs replay its edits.
function tjSetCorrectionDirectory(directory) {
    if (directory == "" && !tjHasCallerOptions())
        directory = getDirectory("Choose a folder for the results and corrections");
    tjSetOption("folder", directory);
    tjSetOption("corrected", directory);
    tjSetOption("save", 1);
}

// Moves the current request into the journal, and returns its sequence number. From then on it is
// applied exactly once and in order, whatever happens to the window or the server. See `journal.py`.
function tjAppendToJournal() {
    tjAddField("snapshot", tjSnapshot);
    tjRequest = tjRequest + " memo=" + tjMemo;
    tjWriteRequest();
    journal = "" + tjGetRuntimeDirectory() + "journal" + File.separator;
    File.makeDirectory(journal);
    number = "" + tjNextSequenceNumber();
    if (!tjIsEqual(File.rename(tjRequestDirectory, journal + number + "_" + tjCreateUniqueName()), "1"))
        tjFailCommand("The correction was not stored, because " + journal + " is not writable.");
    tjRequestDirectory = "";
    return number;
}

// Sends the current request, and sends it again with any pixels or overlay that Python requires.
function tjSendImageRequest() {
    for (attempt = 0; attempt < 10; attempt++) {
        if (tjSnapshot != "")
            tjAddField("snapshot", tjSnapshot);
        tjSendRequest();
        missing = "" + tjGetReplyLine("missing");
        if (missing == "")
            return;
        if (missing == "overlay") {
            if (!tjRunStep("export-overlay"))
                return;
        } else if (tjSnapshot != "")
            tjTakeSnapshot(missing);
        else
            break;
    }
    tjFailCommand("The image or its saved settings have changed. Choose Run TJ Skeleton again.");
}

// Sends the current request, and shows the reply on tjImage unless that has been closed.
// A reply is stale if the overlay changed after the request. The request is then repeated.
// If tjOptions and tjSnapshot are empty, the frame's stored ones are used. They are empty afterwards.
function tjUpdateDisplay() {
    tjAcquireRequestLock();
    showStatus("TJ Skeleton is working...");
    tjReply = newArray(0);
    isShown = false;
    for (attempt = 0; attempt < 20 && !isShown; attempt++) {
        if (!tjRunStep("export-state"))
            break;
        tjSendImageRequest();
        isShown = tjShowReply();
    }
    if (!isShown && tjIsCalledByMacro)
        tjFailCommand("The image was closed, or Escape was pressed, before its result was shown.");
    tjEndRequest();
    tjOptions = "";
    tjSnapshot = "";
}

// Waits for "nothing", for the "numbers" of a large image, or also for the "files".
// `gesture` is the sequence number whose failure is to be reported, or 0.
function tjWaitFor(target, gesture) {
    while (target != "nothing" && tjHasReplyLine("pending")) {
        tjSendWaitRequest("numbers", gesture);
        tjBeginRequest("show");
        tjUpdateDisplay();
    }
    if (target == "files" || !isOpen(tjImage))
        tjSendWaitRequest("files", gesture);
}

function tjSendWaitRequest(target, gesture) {
    tjBeginRequest("wait");
    tjAddField("for", target);
    tjAddField("gesture", gesture);
    tjSendRequest();
    tjEndRequest();
}

function tjInstallTools() {
    if (call("ij.plugin.MacroInstaller.isMacroCommand", "End TJ Review [q]") != "true")
        installer = call("ij.IJ.runPlugIn", "ij.plugin.MacroInstaller", tjGetMacroPath("toolbar"));
}
