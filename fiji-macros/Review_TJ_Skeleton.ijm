// Steps through all loss, or the cells, in order of increasing confidence.

tjLoadActiveContext();
tjRequireTracedImage();
step = "";
if (tjHasCallerOptions()) {
    tjParseCallerOptions("step");
    step = List.get("step");
} else
    tjInstallTools();
tjRequireSnapshot();

gesture = "0";
if (matches(step, "accept|reject")) {
    tjSetCorrectionDirectory("" + tjGetOption("folder"));
    tjBeginRequest("correct");
    tjAddEditField(step);
    gesture = "" + tjAppendToJournal();
}
tjBeginRequest("review");
tjAddField("step", step);
tjAddField("gesture", gesture);
tjUpdateDisplay();
if (gesture != "0") {
    tjUpdateTracks(false);
    tjWaitFor("numbers", gesture);
}
