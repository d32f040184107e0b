package sarama

import (
	"github.com/rcrowley/go-metrics"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// This file keeps sarama's metrics true, although a fetchTap shows sarama none of the fetched bytes.

// tapRegistry is the registry of one connection.
type tapRegistry struct {
	metrics.Registry
	tap *fetchTap
}

func (r tapRegistry) GetOrRegister(name string, metric any) any {
	metric = r.Registry.GetOrRegister(name, metric)
	if sizes, ok := metric.(metrics.Histogram); ok && name == "response-size" {
		return responseSizes{sizes, r}
	}
	return metric
}

// responseSizes is the histogram that sarama updates once for each response, as soon as it has read it.
type responseSizes struct {
	metrics.Histogram
	registry tapRegistry
}

func (h responseSizes) Update(shown int64) {
	withheld := h.registry.tap.withheld.Swap(0)
	h.Histogram.Update(shown + withheld)
	if withheld > 0 {
		metrics.GetOrRegisterMeter("incoming-byte-rate", h.registry.Registry).Mark(withheld)
	}
}

// countFetched records the size of each partition's batches, as sarama does when it decodes them.
func countFetched(registry metrics.Registry, response *kmsg.FetchResponse) {
	sizes, ok := registry.GetOrRegister("consumer-fetch-response-size", func() metrics.Histogram {
		return metrics.NewHistogram(metrics.NewExpDecaySample(1028, 0.015)) // These are sarama's settings.
	}).(metrics.Histogram)
	if !ok {
		return
	}
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			sizes.Update(int64(len(partition.RecordBatches)))
		}
	}
}
