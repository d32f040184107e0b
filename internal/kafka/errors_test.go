package kafka_test

import (
	"crypto/tls"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/kafka"
)

// Only a bad record or an unknown class reaches a handler, and can become a letter.
func TestWhatIsNoRecordsFaultReachesNoHandler(t *testing.T) {
	for want, errs := range map[handlers.Class][]error{
		handlers.ClassOutage: {kerr.UnknownServerError, kerr.RebootstrapRequired, kerr.TransactionAbortable, kerr.InvalidTxnState, kerr.NotEnoughReplicas},
		handlers.ClassFatal: {
			kerr.InvalidRequiredAcks, kerr.UnsupportedForMessageFormat, kerr.UnsupportedCompressionType, kerr.GroupMaxSizeReached, tls.RecordHeaderError{},
		},
		handlers.ClassBadRecord: {kerr.MessageTooLarge, kerr.InvalidRecord},
	} {
		for _, err := range errs {
			if got := handlers.ClassOf(kafka.Explain(err, "producing", nil)); got != want {
				t.Errorf("%v has the class %s, not %s", err, got, want)
			}
		}
	}
}
