//go:build integration

package processor_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/spillway-streams/spillway/internal/kafka/kafkatest"
	"github.com/spillway-streams/spillway/processor"
)

func init() { conformance = append(conformance, TestTakingOverFromTheJavaConsumer) }

// java starts testdata/Peer.java on the broker's jars. It returns the function that ends its input and waits for it.
func java(t *testing.T, args ...string) (finish func()) {
	t.Helper()
	libs, err := filepath.Glob(filepath.Join(server(t).Dir, "..", "libs-*"))
	if err != nil || len(libs) == 0 {
		t.Fatalf("found no jars beside the broker: %v", err)
	}
	var log logBuffer
	command := exec.CommandContext(t.Context(), "java", append([]string{
		"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", filepath.Join(libs[len(libs)-1], "*"), filepath.Join("testdata", "Peer.java"),
	}, args...)...)
	command.Stderr = &log
	input, err := command.StdinPipe()
	must(t, err)
	must(t, command.Start())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("Java's log:\n%.4000s", log.String())
		}
	})
	return func() {
		t.Helper()
		must(t, input.Close())
		must(t, command.Wait())
	}
}

func TestKeysGoWhereTheJavaProducerPutsThem(t *testing.T) {
	t.Parallel()
	c := kafkatest.Apache(t)
	const count = 1000
	in, out := c.Topic("in", 13), c.Topic("out", 13)
	java(t, "produce", c.Brokers[0], in, fmt.Sprint(count))()
	start(t, c, pipe(t, in, out, nil), processor.Config{})
	sources, outputs := c.Await(in, count), c.Await(out, count)
	for i, want := range sources {
		if got := outputs[i]; got.Partition != want.Partition || !bytes.Equal(got.Value, want.Value) || got.Key == nil {
			t.Fatalf("Java put the key %q in partition %d, and in its place is %q in %d", want.Key, want.Partition, got.Key, got.Partition)
		}
	}
}

// The Java consumer offers the cooperative-sticky assignor by default, and a group on the newer
// protocol takes classic members. So in both, the old members share the partitions until they leave.
func TestTakingOverFromTheJavaConsumer(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"classic", "consumer"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			c := kafkatest.Apache(t)
			in, out, group := c.Topic("in", 2), c.Topic("out", 1), c.Name("old")
			c.Write(append(records(in, 0, "done", "a"), records(in, 1, "done", "b")...)...)
			leave := java(t, "consume", c.Brokers[0], in, group, protocol)
			c.AwaitCommit(group, in, 0, 1)
			c.AwaitCommit(group, in, 1, 1)

			app := start(t, c, pipe(t, in, out, nil), takingOver(group))
			c.AwaitCommit(group, in, app.awaitPartitions(1)[0].Partition, 2)
			leave()
			c.AwaitCommit(group, in, 0, 2)
			c.AwaitCommit(group, in, 1, 2)
			if got := slices.Sorted(slices.Values(values(c.Read(out)))); !slices.Equal(got, []string{"a", "b"}) {
				t.Errorf("the output is %q", got)
			}
		})
	}
}
