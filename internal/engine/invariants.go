package engine

import (
	"fmt"
)

// checkInvariants panics unless the counts and lists that are kept along the way agree with the records themselves.
func checkInvariants(s *stream) {
	var total [accounts]int
	parked := 0
	for _, in := range s.tasks.inputs {
		expect := func(holds bool, what string) {
			if !holds {
				panic(fmt.Sprintf("in %s[%d], an invariant is broken: %s", in.partition.Topic, in.partition.Number, what))
			}
		}
		var bytes [accounts]int
		pending := 0
		for w := range in.works {
			expect(w.charge == chargeFor(w), "each record is charged to the account that its state calls for")
			expect(w.pending >= w.batched && w.batched >= 0, "no count of a record is negative")
			bytes[w.charge.account] += w.charge.bytes
			total[w.charge.account] += w.charge.bytes
			pending++
		}
		expect(bytes == in.usage.bytes && pending == in.pending, "the input's counts are the sums over its records")
		entered, taken := in.lastInTxn != nil, true
		for w := in.head; w != nil; w = w.next {
			taken = taken && w != in.next
			expect(entered == (w.state == inTransaction), "the records through lastInTxn, and no others, are in the transaction")
			expect(taken || w.state == unprocessed, "no record from next on is processed")
			expect(w.next == nil || w.seq < w.next.seq, "the list is in order")
			entered = entered && w != in.lastInTxn
		}
		expect(in.task.phase != restoring || (in.inTxn == 0 && len(in.task.jobs) == 0), "a task that is restoring runs nothing")
		parked += in.parked.keys.bytes + in.parked.count*parkedOverhead
	}
	for _, t := range s.tasks.all {
		for _, j := range t.jobs {
			parked += j.reserved
		}
	}
	if total != s.budget.total || parked != s.budget.parked {
		panic(fmt.Sprintf("the budget has %v and %d parked, and the records add up to %v and %d", s.budget.total, s.budget.parked, total, parked))
	}
}
