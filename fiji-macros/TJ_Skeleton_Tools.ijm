// Installs the correction tools in the toolbar, and their keyboard shortcuts in Plugins > Macros.

installer = call("ij.IJ.runPlugIn", "ij.plugin.MacroInstaller", tjGetMacroPath("toolbar"));
