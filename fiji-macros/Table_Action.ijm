// ImageJ runs the command of this name, with the options "title|first|last", when a table row is
// double-clicked. In our tables, it shows the row's object.

fields = split(String.trim(tjCallerOptions), "|");
if (fields.length != 3)
    return;
table = fields[0];
row = parseInt(fields[1]);
if (!startsWith(table, "TJ ")) {
    // The user's own macro of this name, which this command would otherwise shadow.
    isFound = call("ij.plugin.MacroInstaller.runMacroCommand", "Table Action");
    return;
}
if (row < 0 || row >= Table.size(table))
    return;
headings = "\t" + Table.headings(table) + "\t";
source = split(tjGetShared(table)); // image, frame, cell diameter
if (indexOf(headings, "\timage\t") >= 0)
    source = split(tjGetShared("image " + Table.getString("image", row, table)));
isImageOpen = false;
if (source.length > 0)
    isImageOpen = isOpen(parseInt(source[0]));
if (!isImageOpen) {
    showStatus("That row's image is not open.");
    return;
}
selectImage(parseInt(source[0]));
if (indexOf(headings, "\tframe\t") >= 0)
    Stack.setFrame(Table.get("frame", row, table));
else
    Stack.setFrame(parseInt(source[1]));
if (indexOf(headings, "\tx_px\t") >= 0) {
    span = 4 * parseFloat(source[2]);
    if (indexOf(headings, "\tarea_px2\t") >= 0)
        span = maxOf(span, 3 * sqrt(Table.get("area_px2", row, table)));
    x = Table.get("x_px", row, table);
    y = Table.get("y_px", row, table);
    tjZoomTo(x, y, span);
    makePoint(x, y, "large green cross"); // unlike an area, a point does not limit the next run
}
