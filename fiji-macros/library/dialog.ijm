// The dialog fields of the settings. Each of tjSettings is "name;macro key;label;flags;choices".

function tjListSettingKeys() {
    keys = "more_settings";
    for (i = 0; i < tjSettings.length; i++) {
        setting = split(tjSettings[i], ";");
        keys = keys + " " + setting[1];
    }
    return keys;
}

function tjReadCallerSettings() {
    for (i = 0; i < tjSettings.length; i++) {
        setting = split(tjSettings[i], ";");
        tjSetOption(setting[0], List.get(setting[1]));
    }
}

function tjHasFlag(setting, flag) {
    return matches(setting[3], ".*" + flag + ".*");
}

function tjGetInitialValue(setting) {
    if (tjHasFlag(setting, "remembered"))
        return "" + tjGetPreference(setting[0], "");
    return "";
}

function tjAddSettingFields(isRare) {
    for (i = 0; i < tjSettings.length; i++) {
        setting = split(tjSettings[i], ";");
        if (tjHasFlag(setting, "rare") == isRare) {
            value = "" + tjGetInitialValue(setting);
            choices = split(setting[4], ",");
            if (tjHasFlag(setting, "choice"))
                Dialog.addChoice(setting[2], choices, value);
            else if (tjHasFlag(setting, "file"))
                Dialog.addFile(setting[2], value);
            else
                Dialog.addString(setting[2], value, 8);
        }
    }
}

function tjReadSettingFields(isRare) {
    for (i = 0; i < tjSettings.length; i++) {
        setting = split(tjSettings[i], ";");
        if (tjHasFlag(setting, "rare") == isRare) {
            if (tjHasFlag(setting, "choice"))
                value = Dialog.getChoice();
            else
                value = Dialog.getString();
            tjSetOption(setting[0], value);
            if (tjHasFlag(setting, "remembered"))
                tjSetPreference(setting[0], value);
        }
    }
}

// It is checked while the second dialog has a stored value, so that no hidden setting takes effect.
function tjAddMoreSettingsCheckbox() {
    isChecked = false;
    for (i = 0; i < tjSettings.length; i++) {
        setting = split(tjSettings[i], ";");
        value = "" + tjGetInitialValue(setting);
        if (tjHasFlag(setting, "rare") && String.trim(value) != "")
            isChecked = true;
    }
    Dialog.addCheckbox("More_settings", isChecked);
}

function tjShowMoreSettingsDialog() {
    Dialog.create("More TJ Skeleton Settings");
    tjAddSettingFields(true);
    Dialog.addMessage(tjGetBlankSettingHelp());
    Dialog.show();
    tjReadSettingFields(true);
}

function tjGetBlankSettingHelp() {
    return "A blank setting is the saved result's, or else the default. 'auto' resets it.";
}
