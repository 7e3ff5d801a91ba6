// Scores the tracing of the active image against the junctions in the ROI Manager.

tjLoadActiveContext();
channel = "" + tjGetOption("channel");
if (tjHasCallerOptions()) {
    tjParseCallerOptions("channel tolerance");
    if (List.get("channel") != "")
        channel = List.get("channel");
    tolerance = List.get("tolerance");
} else {
    if (tjOptions == "")
        channel = "" + tjGetPreference("channel", "");
    Dialog.create("Score TJ Skeleton");
    Dialog.addString("Channel", channel, 8);
    Dialog.addString("Tolerance (px; the paper's is 5)", "auto", 8);
    Dialog.addMessage("Each point or small area in the ROI Manager is a junction.\n"
        + "An area named 'valid' limits the scoring.");
    Dialog.show();
    channel = Dialog.getString();
    tolerance = Dialog.getString();
}
tjSetOption("channel", channel);
if (RoiManager.size == 0)
    tjFailCommand("The ROI Manager is empty. Mark the junctions and add them to it.");

showStatus("TJ Skeleton is working...");
tjBeginRequest("score");
tjAddField("tolerance", tolerance);
tjAddField("obsolete_snapshots", tjListObsoleteSnapshots());
tjTakeSnapshot("image");
isExported = tjRunStep("export-roi-manager");
tjSendImageRequest();
tjShowTables();
tjFocusActiveImage();
tjEndRequest();
showStatus("TJ Skeleton has finished.");
