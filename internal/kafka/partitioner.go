package kafka

import (
	"encoding/binary"
	"hash/fnv"
)

// Hash is Java's murmur2 of key, without its sign. Modulo the number of partitions, it is the key's partition.
func Hash(key []byte) uint32 {
	const seed, mix = 0x9747b28c, 0x5bd1e995
	hash := seed ^ uint32(len(key))
	for ; len(key) >= 4; key = key[4:] {
		word := binary.LittleEndian.Uint32(key) * mix
		hash = hash*mix ^ (word^word>>24)*mix
	}
	if len(key) > 0 {
		var tail [4]byte
		copy(tail[:], key)
		hash = (hash ^ binary.LittleEndian.Uint32(tail[:])) * mix
	}
	hash = (hash ^ hash>>13) * mix
	hash ^= hash >> 15
	return hash & 0x7fffffff
}

// FNV1a is the hash of goka and sarama, which read FNV-1a as a signed number and drop the sign of its remainder.
func FNV1a(key []byte) uint32 {
	hash := fnv.New32a()
	_, _ = hash.Write(key) // It never fails.
	sum := hash.Sum32()
	if int32(sum) < 0 {
		return -sum
	}
	return sum
}

// LetterHash is Hash for a letter. A letter with a null key follows the partition that its record came from.
func LetterHash(key []byte, source int32) uint32 {
	if key == nil {
		return uint32(max(source, 0))
	}
	return Hash(key)
}
