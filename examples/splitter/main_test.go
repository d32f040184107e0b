package main

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/spillway-streams/spillway/handlers/deadletter"
	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/record"
)

const asProgram = "SPLITTER_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	m.Run()
}

func TestTheDemoShowsALetterOfEachStage(t *testing.T) {
	t.Parallel()
	var stdout, stderr bytes.Buffer
	if code := run(t.Context(), nil, &stdout, &stderr); code != 0 {
		t.Fatalf("exit %d: %s", code, &stderr)
	}
	for _, want := range []string{
		`stream products\n└─ source`, `orders +created +40 +0 +0 +2\n`, `orders +heartbeat +0 +3 +0 +0\n`,
		` deserialize .* dead_letter`, ` process .* dead_letter`, ` serialize .* dead_letter`, ` produce +too_large`, `One of 10 dead letters\n\nid +[0-9a-f]{32}\n`,
	} {
		if !regexp.MustCompile(want).Match(stdout.Bytes()) {
			t.Errorf("no %s in\n%s", want, &stdout)
		}
	}
}

func TestBadFlagsExitWithTwo(t *testing.T) {
	for args, says := range map[string]string{
		"-nonsense":                                         "not defined",
		"-topics a":                                         "-brokers is required",
		"-brokers b.invalid:1 extra":                        "unexpected argument",
		"-brokers b.invalid:1 -topics ,":                    "names no topic",
		"-brokers b.invalid:1 -topics a/b":                  "no topic name",
		"-brokers b.invalid:1 -format xml":                  `-format is "xml"`,
		"-brokers b.invalid:1 -on-error skip":               `-on-error is "skip"`,
		"-brokers b.invalid:1 -client rdkafka":              `-client is "rdkafka"`,
		"-brokers b.invalid:1 -client sarama -exactly-once": "-exactly-once needs -client franz",
		"-brokers b.invalid -app a/b":                       "host:port",
	} {
		var stderr bytes.Buffer
		if code := run(t.Context(), strings.Fields(args), &stderr, &stderr); code != 2 || !strings.Contains(stderr.String(), says) {
			t.Errorf("%s: exit %d: %s", args, code, &stderr)
		}
	}
}

func TestTheClientFlagChoosesTheClient(t *testing.T) {
	for client, isSet := range map[string]bool{"franz": false, "sarama": true} {
		o, parseErr := parseFlags([]string{"-brokers", "b.invalid:1", "-client", client}, io.Discard)
		if _, config, err := build(o); parseErr != nil || err != nil || (config.Client != nil) != isSet {
			t.Errorf("-client %s gave %v, %v and %v", client, config.Client, parseErr, err)
		}
	}
}

// spawn runs the program, and returns the function that signals it, unless given nil, and waits for its exit.
func spawn(t *testing.T, args ...string) func(os.Signal) (code int, log string) {
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), os.Args[0], args...)
	command.Env, command.Stderr = append(os.Environ(), asProgram+"=1"), &stderr
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	return func(signal os.Signal) (int, string) {
		if signal != nil {
			_ = command.Process.Signal(signal) // If it has exited, its code says why.
		}
		_ = command.Wait()
		return command.ProcessState.ExitCode(), stderr.String()
	}
}

// With the integration tag, kcat writes this test's input to Apache Kafka and reads its output.
func TestTheProgramSplitsATopicOnABroker(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"-client=franz", "-client=sarama", "-exactly-once"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			splitOnABroker(t, mode)
		})
	}
}

func splitOnABroker(t *testing.T, mode string) {
	c := kafkatest.Start(t)
	orders, created := c.Topic("orders", 1), c.Topic("orders.created", 1, "max.message.bytes=2000")
	input := []record.Record{
		order("created", `{ "n": 1 }`), order("created", "{"), order("", "2"), order("ping", "x"),
		order("created", strings.Repeat("3", 5000)), order("refunded", "4"), order("created", ""),
	}
	input[6].Value = nil
	for i := range input {
		input[i].Topic = orders
	}
	c.Write(input...)
	args := []string{mode, "-brokers", c.Brokers[0], "-topics", orders, "-drop", "ping", "-instance", "pod-0", "-app"}

	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT} {
		app := c.Name(strings.ReplaceAll(signal.String(), " ", ""))
		exit := spawn(t, append(args, app)...)
		c.AwaitCommit(app+"."+orders, orders, 0, 7)
		if code, log := exit(signal); code != 0 {
			t.Fatalf("exit %d: %s", code, log)
		}
		sources, letters := c.Read(orders), c.Read(app+"."+orders+".dlq")
		for _, stored := range letters {
			l, err := deadletter.FromRecord(stored)
			if source := sources[l.Record.Offset]; err != nil || !bytes.Equal(l.Record.Value, source.Value) || !l.Record.Headers.Equal(source.Headers) {
				t.Errorf("the letter of %s differs from it: %v", source.Origin(), err)
			}
		}
		out := c.Read(created)
		if len(letters) != 4 || len(out)%2 != 0 || string(out[0].Value) != `{ "n": 1 }` || !out[0].Timestamp.Equal(sources[0].Timestamp) || out[1].Value != nil || c.Exists(orders+".refunded") {
			t.Errorf("%d letters, and the output %+v", len(letters), out)
		}
	}

	// A transaction's marker takes an offset.
	ends, err := c.Admin.ListEndOffsets(t.Context(), created)
	if markers := ends[created][0].Offset > int64(len(c.Read(created))); err != nil || markers != (mode == "-exactly-once") {
		t.Errorf("the output has transaction markers: %t (%v)", markers, err)
	}

	if code, log := spawn(t, append(args, c.Name("strict"), "-on-error", "fail")...)(nil); code != 1 || !strings.Contains(log, "deserialize value of "+orders+"[0]@1") {
		t.Errorf("exit %d: %s", code, log)
	}
}
