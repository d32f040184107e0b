package franz

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/spillway-streams/spillway/internal/kafka/lease"
)

// scriptedConn takes every write, and reads from its answers.
type scriptedConn struct {
	net.Conn
	answers io.Reader
}

func (*scriptedConn) Write(p []byte) (int, error)  { return len(p), nil }
func (c *scriptedConn) Read(p []byte) (int, error) { return c.answers.Read(p) }

func frame(correlationID uint32, response kmsg.Response) []byte {
	body := binary.BigEndian.AppendUint32(nil, correlationID)
	if response.IsFlexible() {
		body = append(body, 0) // The header has no tagged fields.
	}
	body = response.AppendTo(body)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

// heartbeatRenews reports whether a member can still write, more than a session time-out after
// it joined, if one heartbeat in between gets that code. The answer follows one for another request.
func heartbeatRenews(t *testing.T, version, code int16, chunks func(io.Reader) io.Reader) (renewed bool) {
	synctest.Test(t, func(t *testing.T) {
		var l lease.Lease
		l.Joining(10 * time.Second)
		l.Joined()
		answers := slices.Concat(frame(1, &kmsg.MetadataResponse{Version: 12}), frame(2, &kmsg.HeartbeatResponse{Version: version, ErrorCode: code}))
		socket := &scriptedConn{answers: chunks(bytes.NewReader(answers))}
		conn := &renewingConn{Conn: socket, lease: &l, asked: map[int32]groupRequest{}}

		time.Sleep(9 * time.Second)
		_, writeErr := conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, &kmsg.HeartbeatRequest{Version: version}, 2))
		if read, err := io.ReadAll(conn); errors.Join(writeErr, err) != nil || !bytes.Equal(read, answers) {
			t.Fatalf("the connection gave %x, with %v and %v", read, writeErr, err)
		}
		time.Sleep(9 * time.Second)
		_, err := l.Guard(socket, func() {}).Write([]byte("outputs"))
		renewed = err == nil
	})
	return renewed
}

func TestOnlyAGoodAnswerToAHeartbeatRenewsTheLease(t *testing.T) {
	whole := func(r io.Reader) io.Reader { return r }
	for code, want := range map[int16]bool{
		0: true, kerr.RebalanceInProgress.Code: true,
		kerr.NotCoordinator.Code: false, kerr.CoordinatorLoadInProgress.Code: false, kerr.UnknownMemberID.Code: false, kerr.IllegalGeneration.Code: false,
	} {
		for version := range int16(5) {
			for _, chunks := range []func(io.Reader) io.Reader{whole, iotest.OneByteReader} {
				if got := heartbeatRenews(t, version, code, chunks); got != want {
					t.Errorf("version %d with %v renews the lease: %t", version, kerr.ErrorForCode(code), got)
				}
			}
		}
	}
}
