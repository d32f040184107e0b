//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

const brokerCount = 3

// brokerSettings make failures quick to notice, and a broker cheap to start.
const brokerSettings = `process.roles=broker,controller
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
auto.create.topics.enable=false
default.replication.factor=3
min.insync.replicas=2
offsets.topic.replication.factor=3
offsets.topic.num.partitions=3
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
transaction.state.log.num.partitions=3
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
initial.broker.registration.timeout.ms=180000
replica.lag.time.max.ms=8000
replica.fetch.backoff.ms=200
leader.imbalance.check.interval.seconds=10
num.network.threads=2
num.io.threads=3
background.threads=2
log.segment.bytes=16777216
log.index.size.max.bytes=262144
log.segment.delete.delay.ms=1000
log.cleaner.dedupe.buffer.size=8388608
`

// cluster is three Apache Kafka processes, each a broker and a controller.
type cluster struct {
	libs, dir string
	addresses []string
	// fail ends the run when a broker exits unasked.
	fail func(error)

	mu      sync.Mutex
	brokers [brokerCount]*process
}

// findKafka returns the folder of jars that scripts/kafka installs.
func findKafka(root string) (string, error) {
	dir := os.Getenv("SPILLWAY_KAFKA_DIR")
	if dir == "" {
		dir = filepath.Join(root, ".cache", "kafka")
	}
	if _, err := exec.LookPath("java"); err != nil {
		return "", fmt.Errorf("the brokers need Java 17 or later: %w", err)
	}
	entries, _ := os.ReadDir(dir) // A missing folder gets the same advice as an empty one.
	for _, entry := range slices.Backward(entries) {
		libs := filepath.Join(dir, entry.Name())
		if _, err := os.Stat(filepath.Join(libs, ".complete")); err == nil && strings.HasPrefix(entry.Name(), "libs-") {
			return libs, nil
		}
	}
	return "", fmt.Errorf("the jars of Apache Kafka are not in %s; run scripts/kafka install, or set SPILLWAY_KAFKA_DIR", dir)
}

// freeAddresses picks ports below the range that the kernel hands out, so that no other program is
// given one while its broker is down.
func freeAddresses(n int) ([]string, error) {
	var addresses []string
	for range 1000 {
		listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 21000+rand.IntN(8000)))
		if err != nil {
			continue
		}
		defer func() { _ = listener.Close() }()
		addresses = append(addresses, listener.Addr().String())
		if len(addresses) == n {
			return addresses, nil
		}
	}
	return nil, errors.New("found no free ports on 127.0.0.1")
}

func (c *cluster) file(i int, extension string) string {
	return filepath.Join(c.dir, fmt.Sprintf("broker-%d.%s", i, extension))
}

func (c *cluster) java(i int, args ...string) (*process, error) {
	const logging = "-Dorg.slf4j.simpleLogger."
	return spawn(exec.Command("java", append([]string{
		"-Xms256m", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		logging + "showDateTime=true", logging + "dateTimeFormat=HH:mm:ss.SSS", logging + "defaultLogLevel=warn",
		logging + "log.org.apache.kafka.coordinator=info", logging + "log.kafka.coordinator=info", logging + "log.org.apache.kafka.controller=info",
		"-cp", filepath.Join(c.libs, "*"),
	}, args...)...), c.file(i, "log"))
}

// start formats and starts the brokers. The caller calls stop, even after an error.
func (c *cluster) start(ctx context.Context) error {
	addresses, err := freeAddresses(2 * brokerCount)
	if err != nil {
		return err
	}
	c.addresses = addresses[:brokerCount]
	var voters []string
	for i, address := range addresses[brokerCount:] {
		voters = append(voters, fmt.Sprintf("%d@%s", i, address))
	}
	for i := range brokerCount {
		settings := fmt.Sprintf("%snode.id=%d\ncontroller.quorum.voters=%s\nlisteners=PLAINTEXT://%s,CONTROLLER://%s\nlog.dirs=%s\n",
			brokerSettings, i, strings.Join(voters, ","), addresses[i], addresses[brokerCount+i], c.file(i, "data"))
		if err := os.WriteFile(c.file(i, "properties"), []byte(settings), 0o644); err != nil {
			return err
		}
		if c.brokers[i], err = c.java(i, "kafka.tools.StorageTool", "format", "-t", "c3BpbGx3YXktY2hhb3MtMQ", "-c", c.file(i, "properties")); err != nil {
			return err
		}
	}
	for i, format := range c.brokers {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-format.done:
		}
		if format.err != nil {
			return fmt.Errorf("formatting a broker's storage: %w; see %s", format.err, c.file(i, "log"))
		}
		if err := c.revive(i); err != nil {
			return err
		}
	}
	return c.awaitWhole(ctx)
}

func (c *cluster) revive(i int) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	broker, err := c.java(i, "kafka.Kafka", c.file(i, "properties"))
	if err != nil {
		return err
	}
	c.brokers[i] = broker
	go func() {
		<-broker.done
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.brokers[i] == broker {
			c.fail(errors.Join(fmt.Errorf("broker %d exited unasked; see %s", i, c.file(i, "log")), broker.err))
		}
	}()
	return nil
}

func (c *cluster) kill(i int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.brokers[i] != nil {
		c.brokers[i].kill()
		c.brokers[i] = nil
	}
}

func (c *cluster) stop() {
	for i := range brokerCount {
		c.kill(i)
	}
}

// awaitWhole waits until each broker says that all are up, and that every replica is in sync.
func (c *cluster) awaitWhole(ctx context.Context) error {
	for _, address := range c.addresses {
		if err := await(ctx, "the cluster to be whole", func(ctx context.Context) error { return whole(ctx, address) }); err != nil {
			return err
		}
	}
	return nil
}

func whole(ctx context.Context, address string) error {
	client, err := connect([]string{address}, kgo.RequestRetries(0))
	if err != nil {
		return err
	}
	defer client.Close()
	metadata, err := kadm.NewClient(client).Metadata(ctx)
	if err != nil {
		return err
	}
	if len(metadata.Brokers) < brokerCount {
		return fmt.Errorf("%d brokers are up", len(metadata.Brokers))
	}
	metadata.Topics.EachPartition(func(p kadm.PartitionDetail) {
		if len(p.ISR) < brokerCount {
			err = fmt.Errorf("%s/%d has %d replicas in sync", p.Topic, p.Partition, len(p.ISR))
		}
	})
	return err
}

// connect makes a client that goes straight to the brokers, past the proxies.
func connect(brokers []string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(brokers...), kgo.DisableClientMetrics(), kgo.MetadataMinAge(100 * time.Millisecond), kgo.MetadataMaxAge(time.Second),
		kgo.AlwaysRetryEOF(), // A killed broker can look like one that wants SASL.
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
	}, options...)...)
}
