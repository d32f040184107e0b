package franz

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	whyWrites  = "Spillway needs idempotent writes that every replica acknowledges"
	whyRetries = "Spillway's retry queue decides when a record is sent, resent or given up"
	whyGroup   = "Spillway joins the group and commits offsets itself"
)

// refused maps the options that would break a guarantee to the reason.
var refused = map[string]string{
	"RequiredAcks": whyWrites, "DisableIdempotentWrite": whyWrites, "TransactionalID": whyWrites,

	"AllowIdempotentProduceCancellation": whyRetries, "RecordDeliveryTimeout": whyRetries, "RecordRetries": whyRetries,
	"UnknownTopicRetries": whyRetries, "ManualFlushing": whyRetries, "MaxBufferedBytes": whyRetries, "MaxBufferedRecords": whyRetries,
	"ProducerBatchMaxBytes": whyRetries, "ProducerLinger": whyRetries, "StopProducerOnDataLossDetected": whyRetries,

	"ConsumerGroup": whyGroup, "ShareGroup": whyGroup, "ServerSideBalancer": whyGroup, "ConsumeTopics": whyGroup,
	"ConsumePartitions": whyGroup, "ConsumeRegex": whyGroup, "AdjustFetchOffsetsFn": whyGroup, "AutoCommitMarks": whyGroup,
	"GreedyAutoCommit": whyGroup, "AutoCommitInterval": whyGroup, "KeepRetryableFetchErrors": whyGroup,

	"RecordPartitioner":         "Spillway partitions outputs itself, to keep their order through retries",
	"DefaultProduceTopicAlways": "the topology chooses each output's topic",
	"AllowAutoTopicCreation":    "a routed name comes from a record, and must not create a topic",
	"ConsumeStartOffset":        "use Config.StartAt",
	"ConsumeResetOffset":        "use Config.OutOfRange",
	"InstanceID":                "use Config.InstanceID",
	"SeedBrokers":               "use Config.Brokers",
	"WithContext":               "the client must outlive Run's context, to finish its writes",
	"WithPools":                 "Spillway keeps fetched bytes for retries and letters",
	"DisableFetchCRCValidation": "a damaged record would be processed as if it were whole",
}

// CheckOptions returns what is wrong with the pass-through options. It connects to nothing.
func CheckOptions(cfg Config) []error {
	if len(cfg.Options) == 0 {
		return nil
	}
	cfg.Brokers = []string{"unused.invalid"}
	base := append(cfg.common(), kgo.WithContext(endedContext()))
	plain, err := kgo.NewClient(base...)
	if err != nil {
		return []error{err}
	}
	defer plain.Close()

	// An option is opaque, so the only way to check it is to see which settings it changes in a client.
	findRefused := func(opts ...kgo.Opt) (mistakes []error, err error) {
		probe, err := kgo.NewClient(slices.Concat(base, opts)...)
		if err != nil {
			return nil, err
		}
		defer probe.Close()
		for _, name := range slices.Sorted(maps.Keys(refused)) {
			if !sameSetting(plain.OptValue(name), probe.OptValue(name)) {
				mistakes = append(mistakes, fmt.Errorf("kgo.%s is refused: %s", name, refused[name]))
			}
		}
		return mistakes, nil
	}
	if slices.Contains(cfg.Options, nil) {
		return []error{fmt.Errorf("option %d is nil", slices.Index(cfg.Options, nil)+1)}
	}
	mistakes, together := findRefused(cfg.Options...)
	if together == nil {
		return mistakes
	}
	for i, opt := range cfg.Options {
		own, err := findRefused(opt)
		mistakes = append(mistakes, own...)
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("option %d is refused, as invalid or as Spillway's own to set: %w", i+1, err))
		}
	}
	if len(mistakes) == 0 {
		return []error{together}
	}
	return mistakes
}

func sameSetting(a, b any) bool {
	if x, y := reflect.ValueOf(a), reflect.ValueOf(b); x.Kind() == reflect.Func && y.Kind() == reflect.Func {
		return x.IsNil() == y.IsNil()
	}
	if _, isPartitioner := a.(kgo.Partitioner); isPartitioner {
		return reflect.TypeOf(a) == reflect.TypeOf(b) // The default holds a function, so it never equals itself.
	}
	return reflect.DeepEqual(a, b)
}
