package topology

import (
	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/names"
	"github.com/spillway-streams/spillway/internal/base/zerocopy"
	"github.com/spillway-streams/spillway/internal/graph"
	"github.com/spillway-streams/spillway/serde"
)

// Source starts a stream that reads topic, and is named for it. Its first node is named "source".
func Source[K, V any](b *Builder, topic string, keys serde.Serde[K], values serde.Serde[V]) *Stream[K, V] {
	return NamedSource(b, topic, topic, keys, values)
}

// NamedSource is Source with another name for the stream. The name is part of the stream's consumer
// group, so a renamed stream starts over.
func NamedSource[K, V any](b *Builder, name, topic string, keys serde.Serde[K], values serde.Serde[V]) *Stream[K, V] {
	out := &Stream[K, V]{}
	b.sources = append(b.sources, func(w *wiring) *graph.Stream {
		w.stream, w.topic, w.nodeNames = name, topic, map[string]bool{}
		node := &graph.Node{Name: "source", Kind: graph.Source, Topic: topic}
		w.checkName(node)
		w.checkTopic(node)
		if err := names.CheckTopic(name); err != nil && name != topic {
			w.mistake("its name must be fit for a topic: %v", err)
		}
		decodeKey := newDecoder(w, node, keys, handlers.PartKey)
		decodeValue := newDecoder(w, node, values, handlers.PartValue)
		next := out.wire(w, node, "")
		return &graph.Stream{Name: name, Root: node, Run: func(a *graph.Attempt) (err error) {
			a.Arrive(node)
			source := a.Source
			r := Record[K, V]{
				NullKey: source.Key == nil, NullValue: source.Value == nil,
				Timestamp: source.Timestamp, Origin: source.Origin(), MessageType: a.MessageType,
			}
			a.Headers = source.Headers
			if !r.NullKey {
				if r.Key, err = decodeKey(a, source.Key); err != nil {
					return err
				}
			}
			if !r.NullValue {
				if r.Value, err = decodeValue(a, source.Value); err != nil {
					return err
				}
			}
			r.Headers = a.Headers
			return next(a, r)
		}}
	})
	return out
}

// Decode gives a stream of byte values a type, so that an app can filter on headers first.
// Its failures go to the deserialization handler. A tombstone passes untouched.
func Decode[K, V any](s *Stream[K, []byte], name string, values serde.Serde[V]) *Stream[K, V] {
	out := &Stream[K, V]{}
	s.add(graph.Node{Name: name, Kind: graph.Decode}, func(w *wiring, node *graph.Node) step[K, []byte] {
		decode := newDecoder(w, node, values, handlers.PartValue)
		next := out.wire(w, node, "")
		return func(a *graph.Attempt, r Record[K, []byte]) (err error) {
			a.Arrive(node)
			var value V
			if !r.NullValue {
				a.Headers = r.Headers
				if value, err = decode(a, r.Value); err != nil {
					return err
				}
				r.Headers = a.Headers
			}
			return next(a, revalued(&r, value))
		}
	})
	return out
}

func newDecoder[T any](w *wiring, node *graph.Node, s serde.Serde[T], part handlers.Part) func(*graph.Attempt, []byte) (T, error) {
	w.require(node, string(part)+" serde", s != nil)
	inPlace, isKey := zerocopy.IsReader(s), part == handlers.PartKey
	return func(a *graph.Attempt, data []byte) (T, error) {
		if !inPlace {
			data = append(make([]byte, 0, len(data)), data...)
		}
		a.Enter(node, handlers.StageDeserialize, part, "")
		return s.Decode(a.Context, serde.Field{Topic: a.Source.Topic, IsKey: isKey, Headers: &a.Headers}, data)
	}
}
