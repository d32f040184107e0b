package kafka_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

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

func TestOnlyAFailedConnectionIsSaidNotToReachKafka(t *testing.T) {
	for want, errs := range map[string][]error{
		"producing: cannot reach Kafka at a:1,b:2: ": {
			&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, &net.OpError{Op: "dial", Err: context.DeadlineExceeded}, &net.DNSError{Err: "no such host"},
			fmt.Errorf("reading: %w", io.EOF), tls.RecordHeaderError{},
		},
		"producing: no answer in time from Kafka at a:1,b:2: ": {context.DeadlineExceeded},
		"producing: ": {
			errors.New("invalid record partitioning choice of 3 from 2 available"), kgo.ErrRecordRetries, kgo.ErrClientClosed, context.Canceled, kerr.NotEnoughReplicas,
		},
	} {
		for _, err := range errs {
			if got := kafka.Explain(err, "producing", []string{"a:1", "b:2"}); got.Error() != want+err.Error() {
				t.Errorf("got %q, want %q", got, want+err.Error())
			}
		}
	}
}

func TestTheErrorThatNeedsMostActionIsKept(t *testing.T) {
	rising := []error{nil, handlers.Outage(io.EOF), kafka.ErrTruncated, kafka.ErrRejoin, kafka.ErrRecreated, handlers.Fatal(io.EOF)}
	for i, lesser := range rising {
		for _, greater := range rising[i:] {
			if !errors.Is(kafka.MoreSerious(lesser, greater), greater) || !errors.Is(kafka.MoreSerious(greater, lesser), greater) {
				t.Errorf("%v does not outrank %v", greater, lesser)
			}
		}
	}
}
