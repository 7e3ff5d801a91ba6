// Requests to the Python server. A request is a directory of files in the runtime directory. A
// small client passes its name to the server, and exits when the server has written the reply.

var tjRequestDirectory = "", tjRequest = "", tjReply;
var tjHoldsRequestLock = false;

// Returns this ImageJ's private directory. The first call creates it and starts the server.
function tjGetRuntimeDirectory() {
    directory = "" + tjGetShared("runtime");
    if (directory == "" || !File.isDirectory(directory)) {
        directory = getDirectory("temp") + "tj-skeleton-" + tjCreateUniqueName();
        tjRunClient(directory, "start");
        tjSetShared("runtime", directory);
    }
    return directory + File.separator;
}

function tjCreateUniqueName() {
    return substring(call("java.util.UUID.randomUUID"), 24);
}

function tjRunClient(runtimeDirectory, requestName) {
    remedy = " Run 'tj-skeleton install-macro' on this Fiji again.";
    if (!File.exists(tjGetPython()) || !File.exists(tjGetClient()))
        tjFailCommand("TJ Skeleton is no longer installed with the Python at " + tjGetPython() + "." + remedy);
    // -I ignores Fiji's PYTHONPATH. exec() discards the exit code, so the client prints its status.
    status = String.trim(exec(tjGetClientPython(), "-I", "-S", tjGetClient(), runtimeDirectory, requestName,
        tjGetPython(), tjGetPythonPath()));
    if (status == "")
        tjFailCommand("The Python at " + tjGetPython() + " does not start. Repair or reinstall it." + remedy);
    if (status != "ok")
        tjFailCommand(status);
}

function tjBeginRequest(command) {
    tjRequestDirectory = "" + tjGetRuntimeDirectory() + tjCreateUniqueName() + File.separator;
    File.makeDirectory(tjRequestDirectory);
    tjRequest = "";
    tjAddField("command", command);
    tjAddField("version", tjGetVersion());
    tjAddField("id", tjImage);
    tjAddField("frame", tjFrame);
}

// A field overrides an earlier one with the same key.
function tjAddField(key, value) {
    tjRequest = tjRequest + tjFormatField(key, value);
}

function tjWriteRequest() {
    File.saveString(tjOptions + tjRequest, tjRequestDirectory + "request.txt");
}

// Prints the reply's notices, and fails with its error if it has one.
function tjSendRequest() {
    tjWriteRequest();
    tjRunClient(File.getParent(tjRequestDirectory), File.getName(tjRequestDirectory));
    tjReply = split(File.openAsString(tjRequestDirectory + "reply.txt"), "\r\n");
    for (i = 0; i < tjReply.length; i++)
        if (startsWith(tjReply[i], "notice "))
            print("TJ Skeleton: " + tjDecodeText(substring(tjReply[i], 7)));
    if (tjHasReplyLine("error"))
        tjFailCommand(tjDecodeText(tjGetReplyLine("error")));
}

function tjHasReplyLine(keyword) {
    for (i = 0; i < tjReply.length; i++)
        if (startsWith(tjReply[i] + " ", keyword + " "))
            return true;
    return false;
}

function tjGetReplyLine(keyword) {
    for (i = 0; i < tjReply.length; i++)
        if (startsWith(tjReply[i], keyword + " "))
            return substring(tjReply[i], lengthOf(keyword) + 1);
    return "";
}

// Requests that update the display are sent one at a time, so that few replies are stale.
function tjAcquireRequestLock() {
    if (!tjHoldsRequestLock)
        tjAcquireLock("request", 10);
    tjHoldsRequestLock = true;
}

function tjDeleteRequest() {
    if (tjRequestDirectory != "") {
        files = getFileList(tjRequestDirectory);
        for (i = 0; i < files.length; i++)
            isDeleted = File.delete(tjRequestDirectory + files[i]);
        isDeleted = File.delete(tjRequestDirectory);
    }
    tjRequestDirectory = "";
}

function tjEndRequest() {
    tjDeleteRequest();
    if (tjHoldsRequestLock)
        tjReleaseLock("request");
    tjHoldsRequestLock = false;
}

function tjFailCommand(message) {
    tjEndRequest();
    showStatus("");
    print("TJ Skeleton: " + message);
    if (!tjIsCalledByMacro) {
        showMessage("TJ Skeleton", "The command failed.\n" + replace(message, "\\. ", ".\n"));
        exit();
    }
    // After exit() alone, the caller would continue, and read the previous image's row as this one's.
    // ImageJ stops it if Macro.abort() was called after another command has run.
    run("Table Action"); // a no-op without options
    call("ij.Macro.abort");
    if (isOpen("Exception"))
        close("Exception"); // where call() shows "Macro canceled"
    exit();
}
