package engine

import (
	"slices"
	"time"

	"github.com/spillway-streams/spillway/internal/kafka"
)

// slowAfter is how long a partition may keep the buffer full before the others fetch without it.
// Pausing throws away what the client has fetched ahead, so a stream that is merely busy is not paused.
const slowAfter = 400 * time.Millisecond

// starvedAfter is how long paused partitions may leave the others no room, before they give records back.
const starvedAfter = time.Second

// outputBudget is the bytes of outputs and letters that one task may have outstanding.
func (c *Core) outputBudget() int { return max(c.cfg.BufferBytes/2/len(c.tasks), 1) }

// spareBudget is what a task may add beyond its own budget. A fetch brings only a few of many
// partitions, and their budgets alone would make for tiny windows.
func (c *Core) spareBudget() int {
	spare, active := c.cfg.BufferBytes/4, 1
	for _, t := range c.tasks {
		if spare -= t.outBytes; t.next != nil {
			active++
		}
	}
	return spare / active
}

// restingBytes is the bytes that wait in sinks' batches.
func (c *Core) restingBytes() int {
	bytes := 0
	for _, s := range c.sinks {
		bytes += s.resting
	}
	return bytes
}

func (t *task) bytes() int { return t.inBytes + t.outBytes }

// blocked reports whether the task is waiting for something other than its own work.
func (t *task) blocked(now time.Time) bool {
	return t.barrier != noBarrier || t.heldBy != nil || t.cause != nil || (t.job == nil && t.next != nil && now.Before(t.next.trouble.dueAt()))
}

// hasRoom gives the partitions that are being fetched a quarter of what the others have left. So each
// partition that gets stuck takes a share of the remainder, never all, and the total stays within
// the limit, give or take one fetch.
func (c *Core) hasRoom() bool {
	moving, still := 0, c.restingBytes()
	for _, t := range c.tasks {
		if t.fetchPaused {
			still += t.bytes()
		} else {
			moving += t.bytes()
		}
	}
	left := c.cfg.BufferBytes - still
	return moving < left/4 && (c.txn == nil || moving+c.txn.bytes < left)
}

// stepFlow decides whether to fetch, and which partitions.
func (c *Core) stepFlow() {
	share := c.cfg.BufferBytes / 4 / max(len(c.tasks), 1)
	for _, t := range c.tasks {
		if t.fetchPaused && !t.draining && !t.blocked(c.now) && t.bytes() <= share/2 {
			t.fetchPaused = false
			c.effects.Resume = append(c.effects.Resume, t.partition)
		}
	}
	full := !c.hasRoom()
	if !full {
		c.fullSince = time.Time{}
	} else if c.fullSince.IsZero() {
		c.fullSince = c.now
	}
	slow := full && c.reached(c.fullSince.Add(slowAfter))
	for _, t := range c.tasks {
		large, blocked := t.bytes() >= share, t.blocked(c.now)
		if !t.fetchPaused && ((large && (slow || blocked)) || (blocked && full)) {
			t.fetchPaused = true
			c.effects.Pause = append(c.effects.Pause, t.partition)
		}
	}
	waiting := func(t *task) bool { return !t.fetchPaused && t.bytes() == 0 }
	if !c.hasRoom() && slices.ContainsFunc(c.tasks, waiting) && c.reached(c.fullSince.Add(starvedAfter)) {
		for _, t := range c.tasks {
			c.giveBack(t, share)
		}
	}
	if c.effects.Fetch = c.hasRoom(); c.effects.Fetch {
		c.fullSince = time.Time{}
	}
}

// giveBack forgets the last records of a paused task, down to its share, to be fetched again.
// One fetch of well compressed records can be larger than the whole buffer.
func (c *Core) giveBack(t *task, share int) {
	if !t.fetchPaused || t.draining || t.next == nil || t.inBytes <= share {
		return
	}
	keep := t.next.arrival
	if j := t.job; j != nil {
		keep = max(keep, j.lastArrival)
	}
	// Nothing from before a parked record, or that one would be fetched twice.
	for keep = max(keep, t.lot.lastArrival); t.inBytes > share && t.tail.arrival > keep; {
		e := t.tail
		t.position, t.rewinding, c.effects.Rewind = e.offset, true, true
		t.inBytes -= e.size
		t.pending--
		c.count(e.cell).Returned++
		t.unlink(e)
		c.arena.give(e)
	}
}

// Rewinds returns where partitions must be fetched from. No records may be received between this
// call and the client's being moved there.
func (c *Core) Rewinds() map[kafka.Partition]int64 {
	offsets := map[kafka.Partition]int64{}
	for _, t := range c.tasks {
		if t.rewinding {
			offsets[t.partition], t.rewinding = t.position, false
		}
	}
	return offsets
}
