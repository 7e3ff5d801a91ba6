// The correction tools and their keyboard shortcuts. Their threads share this file's global
// variables, so they only capture a gesture, and pass it to `record_gesture.ijm`.
// The gesture lock is held from a button press until the gesture has its sequence number.

var tjAreShortcutsQueued = tjQueueShortcuts();

// Shortcuts then run on the event thread, so each completes before the next key or click.
function tjQueueShortcuts() {
    setOption("QueueMacros", true);
    return true;
}

macro "Draw Border Tool - C037L0f55L1f65L55f1L56f2" { tjHandleMouse("edit add-border"); }
macro "Delete Border Tool - C037L08f8L09f9Cf00L33ddL43edL3dd3L4de3" { tjHandleMouse("edit delete-border"); }
macro "Mark Break Tool - C037F0743Fc743Cf60F4684" { tjHandleMouse("edit add-break"); }
macro "Reject Break Tool - Cf60F07f3C000L33ddL43edL3dd3L4de3" { tjHandleMouse("edit reject-break"); }
macro "Exclude Area or Lesion Tool - Cc0cO11ddL3cc3L2992L6ee6" { tjHandleMouse("edit exclude"); }
macro "Link Cells Tool - C037O0966Oa166L59a6" { tjHandleMouse("link"); }
macro "Undo Correction Action Tool - C000L15b5Lb5e8Le8ebLebbeLbe6eL1551L1559" { tjHandleKey("edit undo"); }
macro "Review Action Tool - C080L1959L1a5eL5ee2L5de1" { tjHandleKey("review next"); }

// A table that has the focus forwards every letter except a, c, f, g, s and x.
macro "Draw a Border [b]" { setTool("Draw Border Tool"); }
macro "Delete a Border [d]" { setTool("Delete Border Tool"); }
macro "Mark a Break [k]" { setTool("Mark Break Tool"); }
macro "Reject a Break [j]" { setTool("Reject Break Tool"); }
macro "Exclude an Area or Lesion [e]" { setTool("Exclude Area or Lesion Tool"); }
macro "Link Cells Between Frames [u]" { setTool("Link Cells Tool"); }
macro "Undo a Correction [z]" { tjHandleKey("edit undo"); }
macro "Hide or Show the Overlay [h]" {
    if (Overlay.hidden)
        Overlay.show;
    else
        Overlay.hide;
}
macro "Review the Next [r]" { tjHandleKey("review next"); }
macro "Review the Previous [R]" { tjHandleKey("review previous"); }
macro "Review the Lesions Alone [l]" { tjHandleKey("review lesions"); }
macro "Review the Cells [o]" { tjHandleKey("review cells"); }
macro "Accept It [y]" { tjHandleKey("review accept"); }
macro "Reject It [n]" { tjHandleKey("review reject"); }
macro "End TJ Review [q]" { tjHandleKey("review end"); }

// ImageJ ignores a tool while its previous invocation runs, so this runs on a thread of its own.
// The suffix "Tool Selected" keeps it out of the menu.
macro "TJ Queue Tool Selected" {
    call("ij.plugin.frame.Recorder.disableCommandRecording");
    runMacro(tjGetMacroPath("show_gesture"));
}

function tjRecordGesture(context, action, shape) {
    runMacro(tjGetMacroPath("record_gesture"), " " + context + "\n" + action + "\n " + shape);
}

// A gesture that might be stored for the wrong image is rejected instead.
function tjRejectGesture() {
    beep();
    print("TJ Skeleton: A gesture was not stored, because the active image was changing. Repeat it.");
}

function tjIsButtonDown() {
    flags = 0;
    if (nImages > 0)
        getCursorLoc(x, y, z, flags);
    return (flags & 16 != 0);
}

function tjHandleKey(action) {
    if (tjIsActiveImageUncertain(500, 0)) { // long enough to change the window and press a key
        tjRejectGesture();
        return;
    }
    context = "" + tjCaptureContext();
    // During a drag, waiting would block the event that ends the drag.
    needsLock = !tjIsButtonDown();
    if (needsLock)
        tjAcquireLock("gesture", 10);
    tjRecordGesture(context, action, "");
    if (needsLock)
        tjReleaseLock("gesture");
}

// `action` is "edit KIND", "link", or "set NAME" for a tool that `install-macro` adds for a point.
function tjHandleMouse(action) {
    startTime = getTime();
    image = getImageID();
    getCursorLoc(x, y, z, flags);
    context = "" + tjCaptureContext();
    isUncertain = false;
    // A click on an inactive window starts the tool before that window becomes the active image.
    // So if the button is up on the active image, either that is happening or the click was brief.
    if (flags & 16 == 0 && nImages > 1) {
        for (i = 0; i < 30 && getImageID() == image; i++) {
            // On a busy machine, the tool starts long after the click whose activation was ignored.
            isUncertain = isUncertain || tjIsActiveImageUncertain(0, getTime() - startTime + 1000);
            wait(10);
        }
        if (getImageID() != image) {
            image = getImageID();
            getCursorLoc(x, y, z, flags);
            context = "" + tjCaptureContext();
            isUncertain = false;
        }
    }
    if (isUncertain || getImageID() != image) {
        tjRejectGesture();
        return;
    }
    tjAcquireLock("gesture", 10);
    if (startsWith(action, "set "))
        tjRecordGesture(context, action + " " + x + "," + y, "");
    else if (action == "link")
        tjHandleLinkClick(context, x, y, flags & 1);
    else {
        shape = "" + tjTrackMouse(action, image, x, y);
        if (shape != "")
            tjRecordGesture(context, action, shape);
    }
    tjReleaseLock("gesture");
}

// The first click marks a cell with a point selection, whose name has the frame, and shows the previous
// frame. The second links the two cells. With Shift, they start a new track or mark a division.
function tjHandleLinkClick(context, x, y, isShiftDown) {
    if (Overlay.size > 0)
        Overlay.selectable(false);
    getDimensions(width, height, channels, slices, frames);
    Stack.getPosition(channel, slice, frame);
    firstFrame = frame;
    if (selectionType() == 10)
        if (matches("" + Roi.getName, "TJ link \\d+"))
            firstFrame = parseInt(substring("" + Roi.getName, 8));
    if (firstFrame != frame) {
        getSelectionCoordinates(xs, ys);
        Roi.remove;
        action = "edit link";
        if (isShiftDown)
            action = "edit divide";
        shape = "" + tjFormatShape(6, "", newArray(xs[0], x), newArray(ys[0], y));
        tjRecordGesture(context, action, shape + tjFormatField("from", firstFrame));
        Stack.setFrame(maxOf(firstFrame, frame)); // where the colour changes
    } else if (isShiftDown || frames == 1) {
        Roi.remove;
        tjRecordGesture(context, "edit unlink", tjFormatShape(10, "", Array.fill(newArray(1), x), Array.fill(newArray(1), y)));
    } else {
        Stack.setFrame(abs(frame - 2) + 1);
        makePoint(x, y, "large magenta cross");
        Roi.setName("TJ link " + frame);
        showStatus("Click the same cell in this or another frame, or Shift-click its mother.");
    }
}

// Tracks the mouse from (x, y) until the button is released. Returns the shape field of a point
// for a click, of a line or an area for a drag, or "" if the gesture does not suit the action.
function tjTrackMouse(action, image, x, y) {
    if (Overlay.size > 0)
        Overlay.selectable(false); // otherwise a long click selects a lesion's outline
    xs = newArray(1);
    ys = newArray(1);
    xs[0] = x;
    ys[0] = y;
    maxDistance = 0;
    // While ImageJ draws a large overlay, it drops mouse events.
    hidesOverlay = Overlay.size > 10000 && !Overlay.hidden;
    while (nImages > 0) {
        getCursorLoc(x, y, z, flags);
        if (getImageID() != image)
            break;
        // After the release, the cursor is no longer part of the gesture.
        if (flags & 16 == 0 && xs.length == 1)
            break;
        if (x != xs[xs.length - 1] || y != ys[ys.length - 1]) {
            xs = Array.concat(xs, x);
            ys = Array.concat(ys, y);
            maxDistance = maxOf(maxDistance, (abs(x - xs[0]) + abs(y - ys[0])) * getZoom());
            if (hidesOverlay && xs.length == 2)
                Overlay.hide;
            makeSelection("freeline", xs, ys);
        }
        if (flags & 16 == 0)
            break;
        wait(10);
    }
    if (nImages > 0)
        if (getImageID() == image) {
            Roi.remove;
            if (hidesOverlay && xs.length > 1)
                Overlay.show;
        }

    if (maxDistance < 4) { // screen pixels, by which the mouse may move during a click
        if (!startsWith(action, "edit add-"))
            return "" + tjFormatShape(10, "", Array.trim(xs, 1), Array.trim(ys, 1));
        showStatus("Hold the button down, and draw along the border.");
        return "";
    }
    if (action != "edit exclude")
        return "" + tjFormatShape(7, "", xs, ys);
    if (xs.length < 3) {
        showStatus("Hold the button down, and draw around the area.");
        return "";
    }
    for (i = 0; i < xs.length; i++) { // an area's coordinates are relative to pixel corners
        xs[i] += 0.5;
        ys[i] += 0.5;
    }
    return "" + tjFormatShape(3, "", xs, ys);
}
