// Journals a toolbar gesture, and starts a thread that shows its effect. It does not wait for Python.
// The argument's lines are the context, the action and its value, and any shape that was drawn.

tjIsCalledByMacro = false;
tjCallerOptions = "";
lines = split(getArgument(), "\n");
tjLoadContext(substring(lines[0], 1));
action = split(lines[1]); // "edit KIND", "review STEP", or "set NAME VALUE"
storedOptions = tjOptions;
tjRequireTracedImage();
lastSnapshot = "" + tjGetShared("snapshot " + tjImage + " " + tjFrame);
tjRequireSnapshot();

if (action[0] == "set") {
    tjSetOption(action[1], action[2]);
    tjSetCorrectionDirectory("" + tjGetOption("folder"));
    tjBeginRequest("configure");
} else if (action[0] == "edit" || matches(action[1], "accept|reject")) {
    tjSetCorrectionDirectory("" + tjGetOption("folder"));
    tjBeginRequest("correct");
    tjAddEditField(action[1]);
    tjRequest = tjRequest + lines[2];
}
gesture = 0;
if (tjRequestDirectory != "") {
    gesture = "" + tjAppendToJournal();
    number = gesture;
} else
    number = "" + tjNextSequenceNumber();
if (tjSnapshot != lastSnapshot || tjOptions != storedOptions)
    isStored = tjRunStep("store-options");

tjSetShared("job " + number, "" + tjImage + " " + tjFrame + " " + gesture + " " + action[0] + " " + action[1]);
doCommand("TJ Queue Tool Selected");
