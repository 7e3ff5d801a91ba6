// Traces and measures the active image, and tracks it if it has a time axis.

tjLoadActiveContext();
runtimeDirectory = "" + tjGetRuntimeDirectory(); // the server loads while the dialog is open
correctionDirectory = "" + tjGetOption("corrected");
movieDiameter = "" + tjGetOption("movie_diameter");
tjOptions = "";
installsTools = false;

if (tjHasCallerOptions()) {
    tjParseCallerOptions("" + tjListSettingKeys() + " show colour save correction_tools " + String.join(tjTables, " "));
    tjReadCallerSettings();
    tjSetOption("show", List.get("show"));
    tjSetOption("colour", List.get("colour"));
    for (i = 0; i < tjTables.length; i++)
        tjSetOption(tjTables[i], List.get(tjTables[i]));
    directory = List.get("save");
} else {
    Dialog.create("Run TJ Skeleton");
    tjAddSettingFields(false);
    Dialog.addChoice("Show", tjViews, tjGetPreference("show", tjViews[0]));
    Dialog.addChoice("Colour by", tjColours, tjGetPreference("colour", tjColours[0]));
    checked = newArray(tjTables.length);
    for (i = 0; i < checked.length; i++)
        checked[i] = parseInt(tjGetPreference(tjTables[i], "0"));
    Dialog.addCheckboxGroup(floor((checked.length + 3) / 4), 4, tjTables, checked);
    Dialog.addDirectory("Save to (optional)", tjGetPreference("folder", ""));
    Dialog.addCheckbox("Correction_tools in the toolbar", parseInt(tjGetPreference("tools", "1")));
    tjAddMoreSettingsCheckbox();
    Dialog.addMessage("An area selection limits the analysis.\n" + tjGetBlankSettingHelp());
    Dialog.show();

    tjReadSettingFields(false);
    value = Dialog.getChoice();
    tjSetOptionAndPreference("show", value);
    value = Dialog.getChoice();
    tjSetOptionAndPreference("colour", value);
    for (i = 0; i < tjTables.length; i++)
        tjSetOptionAndPreference(tjTables[i], Dialog.getCheckbox());
    directory = Dialog.getString();
    tjSetPreference("folder", directory);
    installsTools = Dialog.getCheckbox();
    tjSetPreference("tools", installsTools);
    if (Dialog.getCheckbox())
        tjShowMoreSettingsDialog();
}

// Without an output directory, the run still replays the edits from where they were stored.
savesResults = !tjIsEqual(String.trim(directory), "");
if (savesResults && correctionDirectory != "")
    correctionDirectory = directory;
if (!savesResults)
    directory = correctionDirectory;
if (directory == "")
    directory = "" + tjGetDefaultDirectory();
tjSetOption("folder", directory);
tjSetOption("corrected", correctionDirectory);
tjSetOption("save", savesResults);

// A macro that steps through the time points gives each its own settings and selection.
tracking = String.trim("" + tjGetOption("tracking"));
frameCount = parseInt(tjGetDescribedField("frames"));
isTracked = frameCount > 1 && tracking != "off" && String.trim("" + tjGetOption("axes")) == "";
lastFrame = "" + tjGetShared("tracked " + tjImage);
isStepping = tjHasCallerOptions() && tracking == "" && movieDiameter != "" && lastFrame != "" && parseInt(lastFrame) != tjFrame;
isWholeMovie = isTracked && !isStepping;

showStatus("TJ Skeleton is working...");
tjAcquireRequestLock();
obsoleteSnapshots = "" + tjListObsoleteSnapshots();
if (isTracked) {
    tjSetOption("tracking", "on");
    tjSetOption("tracked", 1);
    if (isWholeMovie)
        movieDiameter = "" + tjSnapshotMovie(frameCount);
    else
        print("TJ Skeleton: Only time point " + tjFrame + " is analysed again. For all of them, set the option tracking to on.");
    tjSetOption("movie_diameter", movieDiameter);
}
tjBeginRequest("run");
tjAddField("obsolete_snapshots", obsoleteSnapshots);
if (is("area"))
    isExported = tjRunStep("export-selection");
if (!isWholeMovie)
    tjTakeSnapshot("file");
snapshotName = tjSnapshot;
tjUpdateDisplay();
if (isWholeMovie && isOpen(tjImage))
    isRegistered = tjRunStep("register-movie " + snapshotName);
if (installsTools)
    tjInstallTools();
tjUpdateTracks(isWholeMovie);
if (savesResults)
    tjWaitFor("files", 0);
