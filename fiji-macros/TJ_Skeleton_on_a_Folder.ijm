// Analyses every image in a directory, as `tj-skeleton analyze` does.

runtimeDirectory = "" + tjGetRuntimeDirectory(); // the server loads while the dialog is open
if (tjHasCallerOptions()) {
    tjParseCallerOptions("images save " + tjListSettingKeys());
    tjReadCallerSettings();
    tjSetOption("images", List.get("images"));
    tjSetOption("folder", List.get("save"));
} else {
    Dialog.create("TJ Skeleton on a Folder");
    Dialog.addDirectory("Images", tjGetPreference("images", ""));
    Dialog.addDirectory("Save to", tjGetPreference("folder", ""));
    tjAddSettingFields(false);
    tjAddMoreSettingsCheckbox();
    Dialog.addMessage(tjGetBlankSettingHelp());
    Dialog.show();

    value = Dialog.getString();
    tjSetOptionAndPreference("images", value);
    value = Dialog.getString();
    tjSetOptionAndPreference("folder", value);
    tjReadSettingFields(false);
    if (Dialog.getCheckbox())
        tjShowMoreSettingsDialog();
}
showStatus("TJ Skeleton is working...");
tjBeginRequest("batch");
tjSendRequest();
tjShowTables();
tjEndRequest();
showStatus("TJ Skeleton has finished.");
