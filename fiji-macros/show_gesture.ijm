// Shows the effect of the oldest gesture that `record_gesture.ijm` has queued and no thread has taken.

tjIsCalledByMacro = false;
tjAcquireRequestLock();
job = newArray(0); // image, frame, sequence number in the journal or 0, action, value
for (number = 1; number <= parseInt(tjGetShared("sequence")) && job.length < 5; number++)
    job = split(tjSwapShared("job " + number, ""));
tjImage = parseInt(job[0]);
tjFrame = parseInt(job[1]);

if (job[3] == "review") {
    tjBeginRequest("review");
    tjAddField("step", job[4]);
} else
    tjBeginRequest("show");
tjAddField("gesture", job[2]);
tjUpdateDisplay();
if (job[2] != "0") {
    tjUpdateTracks(false);
    tjWaitFor("files", job[2]);
}
