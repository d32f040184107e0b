package kafka

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/internal/base/errinfo"
)

// TopicID returns a topic's id as Kafka prints it. A broker that has no ids sends zeros, which give "".
func TopicID(id [16]byte) string {
	if id == [16]byte{} {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(id[:])
}

// Names returns the name of each topic.
func Names(topics []Topic) []string {
	names := make([]string, len(topics))
	for i, topic := range topics {
		names[i] = topic.Name
	}
	return names
}

// CheckIDs compares topics with a newer answer about the same names. It returns ErrRecreated if one
// is gone or has another id, and otherwise the first error in the answer.
func CheckIDs(was, now []Topic) (err error) {
	for i, topic := range now {
		if errors.Is(topic.Err, handlers.ErrUnknownTopic) || (topic.Err == nil && topic.ID != was[i].ID) {
			return errinfo.Plain(fmt.Errorf("%w: %s", ErrRecreated, topic.Name))
		} else if err == nil {
			err = topic.Err
		}
	}
	return err
}

// CheckInputs returns ErrRecreated if the offsets no longer belong to the subscription's topics. It is
// called before each commit: a commit names its topic, so it would make the group skip the first
// records of a new topic of that name.
func (s Subscription) CheckInputs(ctx context.Context, admin Admin, offsets map[Partition]Offset) error {
	if err := CheckIDs(s.Topics, admin.Topics(ctx, Names(s.Topics)...)); err != nil {
		return err
	}
	return s.CheckOffsets(ctx, admin, offsets)
}

// CheckOffsets notices the recreation of a topic that has no id. Either its log now ends before an
// offset that was read, or the group's offset is gone, since Kafka deletes that with the topic.
func (s Subscription) CheckOffsets(ctx context.Context, admin Admin, offsets map[Partition]Offset) error {
	if len(offsets) == 0 || !slices.ContainsFunc(s.Topics, func(t Topic) bool { return t.ID == "" }) {
		return nil
	}
	committed, err := admin.Committed(ctx, s.Group, slices.Collect(maps.Keys(offsets)))
	if err != nil {
		return err
	}
	// A partition without a leader is left out, and must not keep the others from committing.
	spans, _ := admin.OffsetRanges(ctx, Names(s.Topics)...)
	for partition, offset := range offsets {
		if span, known := spans[partition]; (known && span.End < offset.At) || (offset.Replaces && committed[partition].At < 0) {
			return errinfo.Plain(fmt.Errorf("%w, as its offsets show: %s", ErrRecreated, partition.Topic))
		}
	}
	return nil
}
