package processortest_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/metrics"
	"github.com/spillway-streams/spillway/processor"
	"github.com/spillway-streams/spillway/processor/processortest"
	"github.com/spillway-streams/spillway/record"
)

func parking(inner handlers.Handler, maxBytes int) processor.Config {
	return processor.Config{Policy: handlers.Policy{Inner: inner, Parking: &handlers.Parking{MaxBytes: maxBytes}, DeadLetters: toDLQ}}
}

func TestParkedRecordsRunWhenDueAndNoneEarly(t *testing.T) {
	attempts := map[string][]time.Duration{}
	var d *processortest.Driver
	var began time.Time
	d = drive(t, parking(handlers.Func(func(_ context.Context, f handlers.Failure) handlers.Decision {
		if f.Record.Offset == 0 {
			return handlers.Retry(10 * time.Minute)
		}
		return handlers.Retry(time.Second)
	}), 0), func(_ context.Context, r textRecord) error {
		if attempts[r.Key] = append(attempts[r.Key], d.Now().Sub(began)); len(attempts[r.Key]) == 1 {
			return errBad
		}
		return nil
	})
	began = d.Now()
	for i := range 101 {
		d.Send(record.Record{Key: []byte(strconv.Itoa(i)), Value: []byte("v")})
	}
	if d.Committed("in", 0) != 101 || d.Metric(metrics.Parked) != 101 {
		t.Fatalf("committed %d, with %d parked", d.Committed("in", 0), d.Metric(metrics.Parked))
	}
	d.Advance(500 * time.Millisecond)
	d.Crash() // Due times survive.
	d.Advance(time.Hour)
	for key, times := range attempts {
		if want := map[bool]string{true: "[0s 10m0s]", false: "[0s 1s]"}[key == "0"]; fmt.Sprint(times) != want {
			t.Errorf("key %s ran at %v, want %s", key, times, want)
		}
	}
	if len(d.Output("out")) != 101 || d.Metric(metrics.Consumed) != d.Metric(metrics.Records)+d.Metric(metrics.Returned) {
		t.Errorf("%d outputs", len(d.Output("out")))
	}
}

func TestNullKeysQueueBehindNothingAndEmptyKeysDo(t *testing.T) {
	d := drive(t, parking(handlers.Retry(time.Hour), 0), nil)
	d.Send(record.Record{Value: []byte("bad")}, record.Record{Value: []byte("null")}, record.Record{Key: []byte{}, Value: []byte("empty")},
		record.Record{Key: []byte{}, Value: []byte("bad")}, record.Record{Key: []byte{}, Value: []byte("behind")}, record.Record{Value: []byte("last")})
	expect(t, d, processor.Running, "null empty last")
}

func TestAtTheByteLimitARetryBlocks(t *testing.T) {
	d := drive(t, parking(handlers.Retry(time.Minute), 2000), nil) // room for two
	mend := d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: errBad, When: func(r record.Record) bool { return r.Value[1] == '!' }})
	d.Send(keyed("A!", "B1", "A2", "B2", "C!", "B3")...)
	expect(t, d, processor.Running, "B1 B2")
	if d.Metric(metrics.Parked) != 2 || d.Committed("in", 0) != 4 {
		t.Errorf("%d are parked, and the commit is at %d", d.Metric(metrics.Parked), d.Committed("in", 0))
	}
	mend()
	d.Advance(time.Minute)
	expect(t, d, processor.Running, "B1 B2 A! A2 C! B3")
}

func TestAParkedRecordThatFailsItsStreamStaysParkedUntilSkipped(t *testing.T) {
	d := drive(t, parking(handlers.Backoff{Attempts: 2}, 0), nil)
	d.Send(keyed("Abad", "A2", "B1")...)
	d.Advance(time.Second)
	expect(t, d, processor.Failed, "B1")
	d.Restart("in")
	expect(t, d, processor.Failed, "B1")
	if err := d.Skip("in", 0, 0); err != nil {
		t.Fatal(err)
	}
	expect(t, d, processor.Running, "B1 A2")
	if l := d.Letters(); len(l) != 1 || l[0].Attempts != 3 {
		t.Errorf("the letters are %+v", l)
	}
}

func TestSkipEndsAnyWait(t *testing.T) {
	retrying := handlers.Policy{Inner: handlers.Retry(time.Hour), Production: handlers.Retry(time.Hour), DeadLetters: toDLQ}
	for name, test := range map[string]struct {
		config    processor.Config
		fault     processortest.Fault
		errorType string
	}{
		"a retry":            {processor.Config{Policy: retrying}, processortest.Fault{Stage: handlers.StageProcess, Err: errBad}, "error"},
		"an outage":          {processor.Config{Policy: retrying}, processortest.Fault{Stage: handlers.StageProcess, Err: handlers.Outage(errBad)}, "error"},
		"a production retry": {processor.Config{Policy: retrying}, processortest.Fault{Stage: handlers.StageProduce, Err: handlers.ErrTooLarge}, "too_large"},
		"parking":            {parking(handlers.Retry(time.Hour), 0), processortest.Fault{Stage: handlers.StageProcess, Err: errBad}, "skipped"},
	} {
		t.Run(name, func(t *testing.T) {
			d := drive(t, test.config, nil)
			test.fault.When = valueIs("A2")
			d.Inject(test.fault)
			d.Send(keyed("A1", "A2", "A3")...)
			if err := d.Skip("in", 0, 2); !errors.Is(err, processor.ErrNotFailing) {
				t.Errorf("skipping a record that only waits returned %v", err)
			}
			if err := d.Skip("in", 0, 1); err != nil {
				t.Fatal(err)
			}
			expect(t, d, processor.Running, "A1 A3")
			if l := d.Letters(); len(l) != 1 || l[0].ErrorType != test.errorType || d.Committed("in", 0) != 3 {
				t.Errorf("the letters are %+v", l)
			}
		})
	}
}

func TestARestartingStreamBacksOff(t *testing.T) {
	d := drive(t, processor.Config{OnFail: processor.RestartStream}, nil)
	mend := d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: errBad})
	d.Send(keyed("A1")...)
	d.Advance(10 * time.Minute)
	expect(t, d, processor.Failed, "")
	if failures := d.Metric(metrics.Failures); failures < 14 || failures > 20 {
		t.Errorf("it failed %d times in ten minutes", failures)
	}
	mend()
	d.Advance(time.Minute)
	expect(t, d, processor.Running, "A1")
}

func tolerating(coolDown time.Duration) processor.Config {
	policy := handlers.Recommended(toDLQ)
	policy.Tolerance = &handlers.Tolerance{Max: 20, Window: 10 * time.Minute, CoolDown: coolDown}
	return processor.Config{Policy: policy}
}

func spread(count int) []record.Record {
	all := make([]record.Record, count)
	for i := range all {
		all[i] = record.Record{Partition: int32(i % 4), Value: []byte("v")}
	}
	return all
}

func TestTolerancePausesAndResumesUnattended(t *testing.T) {
	for _, stage := range []handlers.Stage{handlers.StageProcess, handlers.StageProduce} {
		d := drive(t, tolerating(time.Minute), nil)
		mend := d.Inject(processortest.Fault{Stage: stage, Err: errors.New("the database is down")})
		d.Send(spread(1000)...)
		d.Advance(30 * time.Second)
		if status := d.Status().Streams[0]; len(d.Letters()) != 20 || status.State != processor.Paused || !errors.Is(status.Cause, handlers.ErrToleranceExceeded) {
			t.Fatalf("at stage %s: %d letters, and the stream is %s for %v", stage, len(d.Letters()), status.State, status.Cause)
		}
		d.Advance(270 * time.Second)
		if len(d.Letters()) != 24 || d.Metric(metrics.ToleranceExceeded) == 0 {
			t.Errorf("at stage %s: %d letters after four cool-downs", stage, len(d.Letters()))
		}
		mend()
		d.Advance(time.Minute)
		if state := d.Status().Streams[0].State; state != processor.Running || len(d.Letters()) != 24 || len(d.Output("out")) != 976 {
			t.Errorf("at stage %s: the stream is %s, with %d letters and %d outputs", stage, state, len(d.Letters()), len(d.Output("out")))
		}
	}
}

func TestResumeEndsATolerancePauseAndCountsAnew(t *testing.T) {
	d := drive(t, tolerating(time.Hour), nil)
	d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: handlers.BadRecord(errBad)})
	d.Send(spread(100)...)
	d.Resume("in")
	if expect(t, d, processor.Paused, ""); len(d.Letters()) != 40 {
		t.Errorf("%d letters", len(d.Letters()))
	}
}

func TestToleranceFailsOnlyOnTooManyWithinItsWindow(t *testing.T) {
	d := drive(t, tolerating(0), nil)
	d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: handlers.BadRecord(errBad)})
	for range 3 {
		d.Advance(10 * time.Minute)
		d.Send(keyed(strings.Fields(strings.Repeat("A ", 20))...)...)
	}
	expect(t, d, processor.Running, "")
	d.Send(keyed("one too many")...)
	if err := d.Stop(); !errors.Is(err, handlers.ErrToleranceExceeded) || !errors.Is(err, errBad) || len(d.Letters()) != 60 || d.Committed("in", 0) != 60 {
		t.Errorf("Stop returned %v, after %d letters", err, len(d.Letters()))
	}
}

func redriving() processor.Config {
	return processor.Config{Policy: handlers.Policy{Deserialization: handlers.DeadLetter(), Inner: handlers.DeadLetter(), DeadLetters: toDLQ, Redrive: &handlers.Redrive{}}}
}

func TestFiftyRedrivesLeaveARecordAsItWas(t *testing.T) {
	d := drive(t, redriving(), nil)
	headers := record.NewHeaders(record.Text("h", "1"), record.Text("spillway.offset", "theirs"), record.Text("h", "2"))
	d.Send(record.Record{Value: []byte("fine")}, record.Record{Value: []byte("bad"), Headers: headers})
	ids := map[string]bool{}
	for round := range 50 {
		d.Advance(time.Minute)
		d.Redrive(d.Letters()[round])
		letter := d.Letters()[round+1]
		if ids[letter.ID] = true; letter.Redrives != round+1 || letter.Record.Origin().String() != "in[0]@1" || !letter.Record.Headers.Equal(headers) || !letter.Record.Timestamp.Equal(d.Letters()[0].Record.Timestamp) {
			t.Fatalf("after %d redrives the letter is %+v", round+1, letter)
		}
	}
	// The count has gained a digit.
	if stored := d.Output("app.in.dlq"); stored[50].Size() != stored[0].Size()+1 || len(ids) != 50 {
		t.Errorf("the letter grew from %d to %d bytes, with %d ids", stored[0].Size(), stored[50].Size(), len(ids))
	}
}

func TestOnlyTheRedriveTopicHonoursLetterHeaders(t *testing.T) {
	var origins []string
	d := drive(t, redriving(), func(_ context.Context, r textRecord) error {
		origins = append(origins, fmt.Sprint(r.Origin, " ", r.Headers.Len() > 0))
		return errBad
	})
	d.Send(record.Record{Value: []byte("v")})
	letter := d.Output("app.in.dlq")[0]
	for _, topic := range []string{"in", "app.in.redrive"} {
		letter.Topic = topic
		d.Send(letter)
	}
	d.Send(record.Record{Topic: "app.in.redrive", Value: []byte("plain")})
	letter.Headers.Set("spillway.offset", []byte("damaged"))
	d.Send(letter)

	if got := strings.Join(origins, ", "); got != "in[0]@0 false, in[0]@1 true, in[0]@0 false, app.in.redrive[0]@1 false" {
		t.Errorf("the callback saw %s", got)
	}
	if last := d.Letters()[4]; last.ErrorType != "not_a_letter" || !last.Record.Headers.Equal(letter.Headers) {
		t.Errorf("the damaged letter became %+v", last)
	}
}

func TestToleranceOutlastsAStreamsOwnRestarts(t *testing.T) {
	config := tolerating(0)
	config.OnFail = processor.RestartStream
	d := drive(t, config, nil)
	d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: handlers.BadRecord(errBad)})
	d.Send(spread(100)...)
	if d.Advance(10*time.Minute - 1); len(d.Letters()) != 20 {
		t.Errorf("%d letters within the window", len(d.Letters()))
	}
	if d.Restart("in"); len(d.Letters()) != 40 {
		t.Errorf("%d letters after an operator's restart", len(d.Letters()))
	}
}

func TestAProbeThatKeepsRetryingGivesWay(t *testing.T) {
	for _, parking := range []*handlers.Parking{nil, {}} {
		config := tolerating(time.Minute)
		config.Policy.Inner, config.Policy.Parking = handlers.Backoff{Within: 24 * time.Hour, Then: handlers.DeadLetter()}, parking
		d := drive(t, config, nil)
		mend := d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: handlers.BadRecord(errBad)})
		d.Send(keyed(strings.Fields(strings.Repeat("A ", 21))...)...)
		mend()
		// The record that the pause holds now fails in a way that is retried all day.
		d.Inject(processortest.Fault{Stage: handlers.StageProcess, Err: errBad, When: valueIs("A")})
		d.Send(record.Record{Partition: 1, Value: []byte("fine")})
		d.Advance(3 * time.Minute)
		expect(t, d, processor.Running, "fine")
	}
}
