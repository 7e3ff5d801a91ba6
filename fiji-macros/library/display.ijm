// Showing a reply: the tables, the zoom and the status bar. `image_steps.ijm` updates the overlay.

// Returns false if the reply is stale or the image is closed.
function tjShowReply() {
    if (tjHasReplyLine("missing"))
        return false;
    tjAcquireLock("image", 60);
    isShown = tjRunStepWithoutLock("import-overlay");
    if (isShown) {
        tjShowTables();
        tjFocusActiveImage(); // an updated table takes the keyboard focus
    }
    tjReleaseLock("image");
    if (!isShown)
        return false;

    if (tjHasReplyLine("zoom") && tjIsContextActive()) {
        view = split(tjGetReplyLine("zoom"));
        tjZoomTo(parseFloat(view[0]), parseFloat(view[1]), parseFloat(view[2]));
    }
    if (tjHasReplyLine("unzoom") && tjIsContextActive() && !is("Batch Mode"))
        run("Original Scale");
    if (tjHasReplyLine("status"))
        showStatus(tjDecodeText(tjGetReplyLine("status")));
    else if (!tjHasReplyLine("pending"))
        showStatus("TJ Skeleton has finished.");
    return true;
}

function tjIsContextActive() {
    if (nImages == 0)
        return false;
    Stack.getPosition(channel, slice, frame);
    return (getImageID() == tjImage && frame == tjFrame);
}

function tjShowTables() {
    // A new table uses this precision, for display and for saving.
    precision = call("ij.plugin.filter.Analyzer.getPrecision");
    call("ij.plugin.filter.Analyzer.setPrecision", 6);
    rowKey = "row " + tjImage + " " + tjFrame;
    table = "";
    tableCount = 0;
    for (i = 0; i < tjReply.length; i++) {
        fields = split(tjReply[i], " ");
        keyword = fields[0];
        if (keyword == "number" || keyword == "text") {
            if (indexOf(headings, "\t" + fields[1] + "\t") < 0) {
                headings = headings + fields[1] + "\t";
                for (r = 0; r < row; r++)
                    Table.set(fields[1], r, NaN, table); // ImageJ would fill in 0
            }
            if (keyword == "number")
                Table.set(fields[1], row, parseFloat(fields[2]), table);
            else
                Table.set(fields[1], row, "" + tjDecodeText(fields[2]), table);
        } else if (endsWith(keyword, "row")) {
            table = "" + tjDecodeText(fields[1]);
            if (keyword == "replace-row")
                row = tjAppendBlankRow(table, "" + tjGetShared(rowKey));
            else
                row = tjAppendBlankRow(table, "");
            headings = "\t" + Table.headings(table) + "\t";
        } else if (keyword == "table") {
            title = "" + tjDecodeText(fields[1]);
            isNew = !isOpen(title);
            Table.open(tjRequestDirectory + title);
            if (isNew && isOpen(title)) // ImageJ would centre each on the image, and on the last one
                Table.setLocationAndSize(screenWidth - 620, 110 + 150 * (tableCount % 4), 600, 220, title);
            tableCount++;
            tjSetShared(title, "" + tjImage + " " + tjFrame + " " + tjGetReplyLine("cell-diameter"));
        }
    }
    if (table != "")
        Table.update(table);
    call("ij.plugin.filter.Analyzer.setPrecision", parseInt(precision));
    if (tjHasReplyLine("image-row") || tjHasReplyLine("replace-row")) {
        tjSetShared(rowKey, tjGetRowSignature(table, row));
        tjSetShared("image " + Table.getString("image", row, table), "" + tjImage + " " + tjFrame);
    }
}

function tjGetRowSignature(table, row) {
    columns = newArray("image", "cell_count", "edge_count", "border_loss", "edit_count");
    signature = "";
    for (i = 0; i < columns.length; i++)
        if (indexOf("\t" + Table.headings(table) + "\t", "\t" + columns[i] + "\t") >= 0)
            signature = signature + Table.getString(columns[i], row, table) + ";";
    return signature;
}

// Appends a row of NaN, and deletes the last row that has `replacedSignature`. Returns the new index.
function tjAppendBlankRow(table, replacedSignature) {
    if (!isOpen(table)) {
        Table.create(table);
        Table.setLocationAndSize(60, screenHeight - 300, minOf(screenWidth - 120, 1300), 220, table);
    }
    row = Table.size(table);
    for (r = row - 1; r >= 0 && replacedSignature != ""; r--)
        if ("" + tjGetRowSignature(table, r) == replacedSignature) {
            row--;
            if (r < row)
                Table.deleteRows(r, r, table);
            replacedSignature = "";
        }
    columns = split(Table.headings(table), "\t");
    for (i = 0; i < columns.length; i++)
        if (String.trim(columns[i]) != "")
            Table.set(columns[i], row, NaN, table);
    return row;
}

// Selects the slice with the highest standard deviation in the selection: a monolayer is seldom flat.
function tjSelectSharpestSlice() {
    getDimensions(width, height, channels, slices, frames);
    if (slices == 1 || slices > 100)
        return;
    bestSlice = 1;
    maxDeviation = 0;
    for (z = 1; z <= slices; z++) {
        Stack.setSlice(z);
        getRawStatistics(count, mean, min, max, deviation);
        if (deviation > maxDeviation) {
            maxDeviation = deviation;
            bestSlice = z;
        }
    }
    Stack.setSlice(bestSlice);
}

// Centres the active image's window on (x, y), with about `span` pixels in view.
function tjZoomTo(x, y, span) {
    if (is("Batch Mode"))
        return;
    getLocationAndSize(left, top, width, height);
    percent = maxOf(minOf(100 * minOf(width, height - 60) / span, 1600), 1);
    hasSelection = selectionType() >= 0;
    if (hasSelection)
        Roi.copy;
    makeRectangle(x - span / 4, y - span / 4, span / 2, span / 2);
    tjSelectSharpestSlice();
    Roi.remove; // otherwise the next command fits the window to it
    run("Set... ", "zoom=" + percent + " x=" + round(x) + " y=" + round(y));
    if (hasSelection)
        Roi.paste;
}
