// Stores the selection as a correction beside the results, and shows its effect.

tjLoadActiveContext();
tjRequireTracedImage();
directory = "" + tjGetOption("folder");
waitTarget = "files";
sourceFrame = "";
if (tjHasCallerOptions()) {
    tjParseCallerOptions("edit from save wait");
    edit = List.get("edit");
    sourceFrame = List.get("from");
    if (List.get("save") != "")
        directory = List.get("save");
    waitTarget = List.get("wait");
    if (waitTarget == "")
        waitTarget = "numbers";
    if (!matches(waitTarget, "numbers|files|nothing"))
        tjFailCommand("Cannot wait for '" + waitTarget + "'. Choose numbers, files or nothing.");
} else {
    Dialog.create("Correct TJ Skeleton");
    Dialog.addChoice("Edit", tjEdits, tjGetPreference("edit", "exclude"));
    Dialog.addDirectory("Save to", directory);
    Dialog.addMessage(tjGetEditHelp());
    Dialog.show();
    edit = Dialog.getChoice();
    directory = Dialog.getString();
    tjSetPreference("edit", edit);
}
tjSetCorrectionDirectory(directory);
tjRequireSnapshot();

usesSelection = !startsWith(edit, "undo");
tjBeginRequest("correct");
tjAddEditField(edit);
tjAddField("from", sourceFrame);
if (usesSelection)
    isExported = tjRunStep("export-selection");
gesture = "" + tjAppendToJournal();

tjBeginRequest("show");
tjAddField("gesture", gesture);
tjUpdateDisplay();
if (usesSelection && tjIsContextActive())
    Roi.remove; // otherwise it would limit the next run
if (waitTarget != "nothing")
    tjUpdateTracks(false);
tjWaitFor(waitTarget, gesture);
