package kafka

// RecordOverhead is about how many bytes a client needs for a parsed record, beyond the record's own.
const RecordOverhead = 200

// FetchBytes returns the most that a stream with that buffer asks of one broker, in bytes on the wire.
func FetchBytes(bufferBytes int) int32 { return int32(min(max(bufferBytes/16, 64<<10), 16<<20)) }

// DeliveryBytes returns how many decompressed bytes one Poll may hand over. A client can pass it by one producer
// batch. It is more than FetchBytes, so that an ordinary uncompressed fetch fits with its RecordOverhead.
func DeliveryBytes(bufferBytes int) int { return 2 * int(FetchBytes(bufferBytes)) }
