// `tj-skeleton install-macro` appends this directory's files to each macro, and prepends the
// generated constants: the path of Python, and the declarations of the settings.
//
// tjOptions holds the settings and the display and output options, each as " key=codes". Text is
// sent as character codes, because ImageJ reads and writes files in the system's encoding.

var tjOptions = "";
// Both are read at once, because any run() clears the caller's options and renames the thread.
var tjCallerOptions = "" + call("ij.Macro.getOptions");
var tjIsCalledByMacro = indexOf("" + call("java.lang.Thread.currentThread"), "Run$_") >= 0;

function tjEncodeText(text) {
    codes = newArray(lengthOf(text));
    for (i = 0; i < codes.length; i++)
        codes[i] = d2s(charCodeAt(text, i), 0);
    return String.join(codes, ":");
}

function tjDecodeText(codes) {
    numbers = split(codes, ":");
    text = "";
    for (i = 0; i < numbers.length; i++)
        text = text + fromCharCode(parseInt(numbers[i]));
    return text;
}

// The macro language compares strings only in a condition, and only if it can infer their type.
function tjIsEqual(a, b) {
    if ("" + a == "" + b)
        return true;
    return false;
}

function tjFormatField(key, value) {
    return " " + key + "=" + tjEncodeText("" + value);
}

function tjSetOption(key, value) {
    field = "" + tjFormatField(key, value);
    if (indexOf(tjOptions + " ", field + " ") < 0)
        tjOptions = replace(tjOptions, " " + key + "=[0-9:]*", "") + field;
}

function tjGetOption(key) {
    fields = split(tjOptions, " ");
    for (i = 0; i < fields.length; i++)
        if (startsWith(fields[i], key + "="))
            return "" + tjDecodeText(substring(fields[i], lengthOf(key) + 1));
    return "";
}

// A caller that passes options gets no dialog and no preferences, so its results are reproducible.
function tjHasCallerOptions() {
    return !matches(tjCallerOptions, "null|0|");
}

// Puts the caller's options in the List. ImageJ's own parser would read "measure_channel=2" as the
// channel, and ignore a misspelt key.
function tjParseCallerOptions(validKeys) {
    rest = String.trim(tjCallerOptions) + " ";
    while (rest != " ") {
        word = substring(rest, 0, indexOf(rest, " "));
        key = replace(word, "=.*", "");
        value = "1";
        end = lengthOf(word);
        if (key != word) {
            start = lengthOf(key) + 1;
            quote = substring(rest, start, start + 1);
            if (quote == "[" || quote == "'") {
                start++;
                end = indexOf(rest, replace(quote, "\\[", "]") + " ", start);
                if (end < 0)
                    tjFailCommand("The option " + key + " has no closing bracket. Add one.");
            }
            value = substring(rest, start, end);
        }
        if (indexOf(" " + validKeys + " ", " " + toLowerCase(key) + " ") < 0)
            tjFailCommand("There is no option '" + key + "'. Valid options: " + validKeys
                + ". Put [ ] around a value with spaces.");
        List.set(toLowerCase(key), value);
        rest = String.trim(substring(rest, end + 1)) + " ";
    }
}

function tjGetPreference(key, defaultValue) {
    return "" + call("ij.Prefs.get", "tjskeleton." + key, defaultValue);
}

function tjSetPreference(key, value) {
    call("ij.Prefs.set", "tjskeleton." + key, "" + value);
}

function tjSetOptionAndPreference(key, value) {
    tjSetOption(key, value);
    tjSetPreference(key, value);
}
