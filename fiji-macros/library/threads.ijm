// State that macro threads share: Java's system properties, which last as long as ImageJ.

function tjGetShared(key) {
    return "" + call("java.lang.System.getProperty", "tj-skeleton." + key, "");
}

// Sets the value and returns the previous one, atomically.
function tjSwapShared(key, value) {
    return "" + call("java.lang.System.setProperty", "tj-skeleton." + key, "" + value);
}

function tjSetShared(key, value) {
    previous = "" + tjSwapShared(key, value);
}

// Escape can abort a macro that holds a lock, hence the timeout. No stored edit depends on a lock
// that is held while Python is working.
function tjAcquireLock(name, timeoutSeconds) {
    deadline = getTime() + 1000 * timeoutSeconds;
    while ("" + tjSwapShared(name + " lock", "held") == "held" && getTime() < deadline)
        wait(5);
}

function tjReleaseLock(name) {
    tjSetShared(name + " lock", "free");
}

function tjNextSequenceNumber() {
    number = d2s(parseInt("0" + tjGetShared("sequence")) + 1, 0);
    tjSetShared("sequence", number);
    return number;
}
