package handlers

import (
	"errors"
	"time"
)

// Policy is a stream's answer to failure. The zero value stops the stream at the first failed
// record, and waits out outages.
type Policy struct {
	// Deserialization is asked about StageDeserialize. Nil means Fail.
	Deserialization Handler
	// Inner is asked about StageProcess and StageSerialize. Nil means Fail.
	Inner Handler
	// Production is asked about StageProduce and StageWrite. Nil means Fail.
	Production Handler

	// DeadLetters stores the letters. Without it, a decision to dead-letter means Fail.
	DeadLetters Sink

	// Classify can overrule a failure's class; it returns "" to keep it. It is not asked about
	// StageRuntime. It must be quick, and safe to call from several goroutines.
	Classify func(Failure) Class

	// OutageLimit is how long an outage may last before its failures reach the handlers, as Retriable.
	// Zero means no limit. In a stream's own policy zero inherits, and negative means no limit.
	OutageLimit time.Duration
}

// Recommended returns a policy that suits most apps. It waits out outages, gives other Retriable
// failures three attempts within a second, and stores what still fails in letters.
func Recommended(letters Sink) Policy {
	retry := Backoff{
		Attempts: 3,
		// The runtime has already waited for a missing topic. Waiting again for each of its records
		// would let one stray message type slow a whole partition.
		If:   func(f Failure) bool { return f.Retriable && !errors.Is(f.Err, ErrUnknownTopic) },
		Then: DeadLetter(),
	}
	return Policy{Deserialization: retry, Inner: retry, Production: retry, DeadLetters: letters}
}
