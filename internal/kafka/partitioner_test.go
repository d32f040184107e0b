package kafka_test

import (
	"hash/fnv"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/IBM/sarama"

	"github.com/spillway-streams/spillway/internal/kafka"
)

func TestHashesAgreeWithSaramasPartitioners(t *testing.T) {
	// Its FNV-1a hash is the one negative number that has no opposite.
	const lowest = "EM9aalT"
	if hash := kafka.FNV1a([]byte(lowest)); hash != 1<<31 {
		t.Fatalf("the hash of %q is %#x", lowest, hash)
	}
	keys := []string{"", "\x00", lowest}
	random := rand.NewChaCha8([32]byte{})
	for i := range 2000 {
		key := make([]byte, i%40)
		_, _ = random.Read(key)
		keys = append(keys, string(key))
	}
	for name, test := range map[string]struct {
		ours   func([]byte) uint32
		theirs sarama.PartitionerConstructor
	}{
		"sarama's default": {kafka.FNV1a, sarama.NewConfig().Producer.Partitioner},
		"goka's default":   {kafka.FNV1a, sarama.NewCustomHashPartitioner(fnv.New32a)},
		"murmur2":          {kafka.Hash, sarama.NewMurmur2Partitioner},
	} {
		theirs := test.theirs("topic")
		for _, key := range keys {
			for _, count := range []int32{1, 2, 3, 7, 10, 64, 1000, math.MaxInt32} {
				// goka's keys are strings, so an empty one is hashed like any other.
				want, err := theirs.Partition(&sarama.ProducerMessage{Key: sarama.StringEncoder(key)}, count)
				if got := test.ours([]byte(key)) % uint32(count); err != nil || int32(got) != want {
					t.Fatalf("%s puts %q in %d of %d, and we put it in %d (%v)", name, key, want, count, got, err)
				}
			}
		}
	}
}
