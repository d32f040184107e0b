package franz

import (
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/kafka"
)

const (
	// fullFetches is how many brokers can have a fetch of the full size. More brokers share that amount.
	fullFetches = 4
	// minFetchBytes is the smallest fetch. A broker sends the first batch whole, whatever the limit.
	minFetchBytes = 1 << 10
	// batchHeaderBytes is the part of a record batch that franz-go's metrics leave out.
	batchHeaderBytes = 61
)

// errFetchFull is the limiter's answer for a batch that has to wait. franz-go keeps the partition's
// earlier batches, leaves its position before this one, and fetches it again.
var errFetchFull = errors.New("the fetch has reached its limit of decompressed bytes")

// fetchLimiter bounds the memory of fetched records. Kafka limits a fetch by its size on the wire, and
// franz-go decompresses all of it at once, so 3 MiB can become gigabytes. The limiter does two things:
//
//   - It sizes the next fetches by the compression ratio of the last, so that little is fetched in vain.
//   - When the ratio rises suddenly, it refuses to decompress more once the fetches hold twice their share.
//
// It relies on franz-go having one fetch for each broker, and asking for the next only once that is polled or dropped.
type fetchLimiter struct {
	decompressor kgo.Decompressor
	// target is how many decompressed bytes one fetch should have.
	target int

	mu       sync.Mutex
	consumer *kgo.Client
	// The first two are the configured limits. fetchBytes is the one in force, and a partition's shrinks in proportion.
	maxFetchBytes, maxPartitionBytes, fetchBytes int32
	// ratio is the memory that a byte on the wire is expected to take.
	ratio float64
	// fetches has the latest fetch of each broker that has sent records. held is the sum of their bytes.
	fetches map[int32]*fetchSize
	held    int
	// answered has the brokers whose response may still have one batch decompressed beyond the limit.
	// That keeps every broker's partitions moving, however large the other brokers' batches are.
	answered map[int32]bool
	// refused is set if a batch was refused since the client last held no records.
	refused bool
}

// fetchSize is what has been read of one fetch.
type fetchSize struct {
	wireBytes, bytes int
	// recordBytes is the largest mean size of a batch's records.
	recordBytes int
}

var _ interface {
	kgo.Decompressor
	kgo.HookNewClient
	kgo.HookBrokerWrite
	kgo.HookBrokerRead
	kgo.HookFetchBatchRead
} = (*fetchLimiter)(nil)

func newFetchLimiter(decompressor kgo.Decompressor, target int) *fetchLimiter {
	return &fetchLimiter{decompressor: decompressor, target: target, fetches: map[int32]*fetchSize{}, answered: map[int32]bool{}}
}

func (l *fetchLimiter) OnNewClient(consumer *kgo.Client) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.consumer = consumer
	l.maxFetchBytes, _ = consumer.OptValue(kgo.FetchMaxBytes).(int32)
	l.maxPartitionBytes, _ = consumer.OptValue(kgo.FetchMaxPartitionBytes).(int32)
	l.fetchBytes = l.maxFetchBytes
}

// OnBrokerWrite forgets a broker's last fetch when the next is sent.
func (l *fetchLimiter) OnBrokerWrite(broker kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key != kmsg.Fetch.Int16() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.answered, broker.NodeID)
	if last := l.fetches[broker.NodeID]; last != nil && last.bytes > 0 {
		l.held -= last.bytes
		*last = fetchSize{}
		l.ratio /= 2 // The next response raises it again, unless the records now compress less.
	}
}

func (l *fetchLimiter) OnBrokerRead(broker kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key != kmsg.Fetch.Int16() || err != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered[broker.NodeID] = true
}

func (l *fetchLimiter) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if !l.admitBatch() {
		return nil, errFetchFull
	}
	return l.decompressor.Decompress(src, codec)
}

// admitBatch decides for all fetches together, since franz-go does not tell a decompressor whose batch it has.
func (l *fetchLimiter) admitBatch() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held < 2*l.target*min(max(len(l.fetches), 1), fullFetches) {
		return true
	}
	for broker := range l.answered {
		delete(l.answered, broker)
		return true
	}
	l.refused = true
	return false
}

// OnFetchBatchRead counts a batch that has been parsed, and sizes the next fetches.
func (l *fetchLimiter) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	if batch.NumRecords == 0 { // It was refused, or is empty.
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.answered, broker.NodeID)
	fetch := l.fetches[broker.NodeID]
	if fetch == nil {
		fetch = &fetchSize{}
		l.fetches[broker.NodeID] = fetch
	}
	bytes := batch.UncompressedBytes + batch.NumRecords*kafka.RecordOverhead
	l.held += bytes
	fetch.bytes += bytes
	fetch.wireBytes += batch.CompressedBytes + batchHeaderBytes
	fetch.recordBytes = max(fetch.recordBytes, batch.UncompressedBytes/batch.NumRecords)
	l.ratio = max(l.ratio, float64(fetch.bytes)/float64(fetch.wireBytes))

	share := float64(l.target) * fullFetches / float64(max(len(l.fetches), fullFetches))
	if size := int32(min(max(share/l.ratio, minFetchBytes), float64(l.maxFetchBytes))); size != l.fetchBytes {
		l.fetchBytes = size
		l.consumer.UpdateFetchMaxBytes(size, max(int32(int64(l.maxPartitionBytes)*int64(size)/int64(l.maxFetchBytes)), 1))
	}
}

// recordsIn returns how many of the records that the client holds are likely to fit in so many bytes, and at least one.
func (l *fetchLimiter) recordsIn(bytes int) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	largest := 1
	for _, fetch := range l.fetches {
		largest = max(largest, fetch.recordBytes)
	}
	return max(bytes/largest, 1)
}

// forgetPolled is called when the client holds no records. A broker whose partitions are paused or revoked gets no
// next fetch, so its last one would otherwise count against the others for ever. This waits for a refusal,
// because it also forgets a response that is being parsed, which must not happen again and again.
func (l *fetchLimiter) forgetPolled() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.refused {
		return
	}
	for _, fetch := range l.fetches {
		fetch.bytes, fetch.wireBytes = 0, 0
	}
	l.held, l.refused = 0, false
}
