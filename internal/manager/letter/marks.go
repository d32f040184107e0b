package letter

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"

	"github.com/spillway-streams/spillway/record"
)

// Hash returns 64 bits that stand for parts. It is stored, so it must never change.
func Hash(parts ...string) int64 {
	text := make([]byte, 0, 512)
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(text)
	return int64(binary.BigEndian.Uint64(sum[:]))
}

// IdentityPrefix is the number of bytes that the identities of one partition's letters share.
const IdentityPrefix = 8

// Identity is the same whenever one letter is read twice. A Spillway letter is known by its id, which
// also covers an app that wrote it twice; any other by its place in the topic with the id topicID.
//
// Identities of one partition sort by offset, so an index of them grows at its ends.
func (p *Parsed) Identity(topicID string) []byte {
	out := make([]byte, 0, 24)
	add := func(n int64) { out = binary.BigEndian.AppendUint64(out, uint64(n)) }
	if l := p.Spillway; l != nil {
		add(Hash(l.Group, l.Record.Topic, strconv.Itoa(int(l.Record.Partition))))
		add(l.Record.Offset)
		add(Hash(l.ID))
	} else {
		add(Hash(topicID, p.ReadAt.Topic, strconv.Itoa(int(p.ReadAt.Partition))))
		add(p.ReadAt.Offset)
	}
	return out
}

// A resend carries no header of the manager's. The marks below are how its next letter is known.

// PlaceMark stands for a place in Kafka. It is 0 unless the place is exact.
func PlaceMark(at Place) int64 {
	if !at.Exact() {
		return 0
	}
	return Hash(at.String())
}

// RedriveMark stands for a group's failure on a record that had been redriven so many times.
func RedriveMark(group string, origin Place, redrives int) int64 {
	return Hash(group, origin.String(), strconv.Itoa(redrives))
}

// FailureMark is the PlaceMark or RedriveMark of the resend that would have led to this letter.
func (p *Parsed) FailureMark() int64 {
	if l := p.Spillway; l != nil && l.Redrives > 0 {
		return RedriveMark(p.Group, p.Origin, l.Redrives)
	}
	return PlaceMark(p.Origin)
}

// ContentMark stands for a record's key and value. Headers are left out: consumers add their own.
func ContentMark(r record.Record) int64 {
	key, value := sha256.Sum256(r.Key), sha256.Sum256(r.Value)
	return Hash(string(key[:]), string(value[:]))
}
