// The context of a command or gesture: its image and frame, and their state when it began.
// After it is captured, nothing depends on which window or frame is active.

var tjImage = 0, tjFrame = 1;
var tjDescription = ""; // fields that identify the pixels
var tjMemo = ""; // Python's state for this frame: the analysed area, and the object under review
var tjSnapshot = ""; // the name of the directory in `snapshots` that holds the pixels

// Returns the active image's context as text, or "" if there is no image. It sets no global
// variable, because the toolbar's threads share those.
function tjCaptureContext() {
    if (nImages == 0)
        return "";
    image = getImageID();
    Stack.getPosition(channel, slice, frame);
    return "" + image + "|" + frame + "|" + tjDescribeImage(frame) + "| " + tjReadStoredOptions(frame)
        + "| " + Property.get("tj-skeleton-memo" + tjGetFrameSuffix(frame)) + "| ";
}

function tjFormatContext() {
    return "" + tjImage + "|" + tjFrame + "| " + tjDescription + "| " + tjOptions + "| " + tjMemo + "| " + tjSnapshot;
}

function tjLoadContext(context) {
    if (context == "")
        tjFailCommand("No image is open. Open one first.");
    fields = split(context, "|");
    tjImage = parseInt(fields[0]);
    tjFrame = parseInt(fields[1]);
    tjDescription = replace(fields[2], "^ +", " ");
    tjOptions = replace(replace(fields[3], "^ +$", ""), "^ +", " ");
    tjMemo = String.trim(fields[4]);
    tjSnapshot = String.trim(fields[5]);
}

function tjLoadActiveContext() {
    if (nImages > 0)
        if (!isOpen(getImageID()))
            tjFailCommand("The active image has been closed. Select the image to analyse.");
    tjLoadContext("" + tjCaptureContext());
}

function tjGetFrameSuffix(frame) {
    getDimensions(width, height, channels, slices, frames);
    if (frames == 1)
        return "";
    return "-t" + frame;
}

// The options of the frame's last run, or else the image's. They are saved with a TIFF.
function tjReadStoredOptions(frame) {
    options = "" + Property.get("tj-skeleton" + tjGetFrameSuffix(frame));
    if (indexOf(options, "=") < 0)
        options = "" + Property.get("tj-skeleton");
    if (indexOf(options, "=") < 0)
        return "";
    return options;
}

function tjDescribeImage(frame) {
    getDimensions(width, height, channels, slices, frames);
    getPixelSize(unit, pixelWidth, pixelHeight);
    directory = getInfo("image.directory");
    file = getInfo("image.filename");
    Stack.getUnits(xUnit, yUnit, zUnit, timeUnit, valueUnit);
    return "" + tjFormatField("title", getTitle()) + tjFormatField("directory", directory)
        + tjFormatField("file", file) + tjFormatField("modified", File.lastModified(directory + file))
        + tjFormatField("changed", is("changes")) + tjFormatField("unit", unit)
        + tjFormatField("pixel_width", tjFormatDouble(pixelWidth))
        + tjFormatField("pixel_height", tjFormatDouble(pixelHeight))
        + tjFormatField("width", width) + tjFormatField("height", height) + tjFormatField("channels", channels)
        + tjFormatField("slices", slices) + tjFormatField("frames", frames) + tjFormatField("frame", frame)
        + tjFormatField("frame_interval", tjFormatDouble(Stack.getFrameInterval()))
        + tjFormatField("time_unit", timeUnit) + tjSamplePixels();
}

// Two terms whose sum is `value`, because d2s gives at most 10 significant digits.
function tjFormatDouble(value) {
    rounded = d2s(value, -9);
    return rounded + " " + d2s(value - parseFloat(rounded), -9);
}

// A weighted sum of 400 pixels (see `snapshot.py`), always of the plane that was first sampled.
function tjSamplePixels() {
    getDimensions(width, height, channels, slices, frames);
    Stack.getPosition(channel, slice, frame);
    key = "plane " + getImageID();
    if ("" + tjGetShared(key) == "")
        tjSetShared(key, "" + channel + " " + slice);
    plane = split(tjGetShared(key));
    sampleChannel = minOf(parseInt(plane[0]), channels);
    sampleSlice = minOf(parseInt(plane[1]), slices);
    isOtherPlane = sampleChannel != channel || sampleSlice != slice;
    if (isOtherPlane)
        Stack.setPosition(sampleChannel, sampleSlice, frame);
    sum = 0;
    for (i = 1; i <= 400; i++) {
        value = getPixel(floor(width * (i * 0.7548777 % 1)), floor(height * (i * 0.5698403 % 1)));
        if (!isNaN(value))
            sum += i * value;
    }
    if (isOtherPlane) {
        Stack.getPosition(unused, unused, frame); // the user may have changed it
        Stack.setPosition(channel, slice, frame);
    }
    return "" + tjFormatField("plane", "" + sampleChannel + " " + sampleSlice)
        + tjFormatField("sample", d2s(sum, 0)) + tjFormatField("float_sample", d2s(sum, -9));
}

function tjGetDescribedField(key) {
    return "" + tjDecodeText(replace(tjDescription, ".* " + key + "=([0-9:]*).*", "$1"));
}

// The output directory of an image for which the user has chosen none.
function tjGetDefaultDirectory() {
    directory = "" + tjGetDescribedField("directory");
    if (directory == "")
        return "";
    return directory + "TJ results";
}

// A selection as a request field: its ImageJ type, name and coordinates.
function tjFormatShape(type, name, x, y) {
    numbers = newArray(2 * x.length);
    for (i = 0; i < x.length; i++) {
        numbers[2 * i] = d2s(x[i], 4);
        numbers[2 * i + 1] = d2s(y[i], 4);
    }
    return " shape=" + type + ";" + tjEncodeText(name) + ";" + String.join(numbers, ",");
}

// Runs one operation of `image_steps.ijm` on tjImage, and adds its fields to the request.
// Returns false if the image is closed, or the step was refused or aborted.
function tjRunStep(step) {
    tjAcquireLock("image", 60);
    isDone = tjRunStepWithoutLock(step);
    tjReleaseLock("image");
    return isDone;
}

// Batch mode is global. While it is on, ImageJ ignores the activation of a window, so the window
// that has the focus may not be the active image. With several images, that is repaired here.
function tjRunStepWithoutLock(step) {
    mayMissActivation = nImages > 1 && !tjIsCalledByMacro;
    if (mayMissActivation)
        tjMarkActiveImageUncertain(60000);
    result = "" + runMacro(tjGetMacroPath("image_steps"), step + "\n" + tjFormatContext() + "\n " + tjRequestDirectory);
    if (mayMissActivation)
        tjFocusActiveImage();
    if (!startsWith(result, "ok"))
        return false;
    tjRequest = tjRequest + substring(result, 2);
    return true;
}

function tjMarkActiveImageUncertain(durationMs) {
    tjSetShared("uncertain", d2s(getTime(), 0) + " " + d2s(getTime() + durationMs, 0));
}

// Whether a window's activation may have been ignored or overridden, for at least `minimumMs`,
// and until at most `maxAgeMs` ago.
function tjIsActiveImageUncertain(minimumMs, maxAgeMs) {
    interval = split("" + tjGetShared("uncertain"));
    if (interval.length < 2)
        return false;
    return (getTime() >= parseFloat(interval[0]) + minimumMs && getTime() < parseFloat(interval[1]) + maxAgeMs);
}

// Not for a calling macro: the activation is asynchronous, and could follow the macro's next open().
function tjFocusActiveImage() {
    if (tjIsCalledByMacro)
        return;
    tjMarkActiveImageUncertain(300);
    if (nImages > 0)
        selectImage(getImageID());
    tjMarkActiveImageUncertain(300);
}

function tjGetMacroPath(name) {
    return getDirectory("plugins") + "TJ Skeleton" + File.separator + replace(name, "_", "-") + ".txt";
}

function tjGetSnapshotsDirectory() {
    return "" + tjGetRuntimeDirectory() + "snapshots" + File.separator;
}

// Saves the frame where Python can read it, even after the window is closed. `content` is "file"
// (a reference, if the window seems unchanged), "image" (the traced channel) or "channels" (all).
function tjTakeSnapshot(content) {
    tjSnapshot = "" + tjFormatSnapshotName(tjFrame, tjCreateUniqueName());
    tjRunPixelStep("snapshot " + content);
}

function tjFormatSnapshotName(frame, token) {
    return "" + tjImage + "_" + frame + "_" + token;
}

function tjRunPixelStep(step) {
    if (!tjRunStep(step))
        tjFailCommand("The image was closed, or Escape was pressed, before its pixels were read.");
}

function tjRegisterSnapshot() {
    tjSetShared("snapshot " + tjImage + " " + tjFrame, tjSnapshot);
    tjSetShared("description " + tjImage + " " + tjFrame, tjDescription);
}

// Sets tjSnapshot to the frame's last snapshot, or to a new one if the pixels have changed.
function tjRequireSnapshot() {
    tjSnapshot = "" + tjGetShared("snapshot " + tjImage + " " + tjFrame);
    if (tjIsEqual(tjGetShared("description " + tjImage + " " + tjFrame), tjDescription))
        if (File.exists("" + tjGetSnapshotsDirectory() + tjSnapshot))
            return;
    tjTakeSnapshot("channels");
    tjRegisterSnapshot();
}

// The snapshots that have been replaced, or whose windows are closed.
function tjListObsoleteSnapshots() {
    names = getFileList(tjGetSnapshotsDirectory());
    obsolete = "";
    for (i = 0; i < names.length; i++) {
        name = replace(names[i], "/", "");
        parts = split(name, "_");
        if (!isOpen(parseInt(parts[0])) || !tjIsEqual(tjGetShared("snapshot " + parts[0] + " " + parts[1]), name))
            obsolete = obsolete + " " + name;
    }
    return obsolete;
}
