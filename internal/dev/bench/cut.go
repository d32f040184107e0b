package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"
	"syscall"
)

// cutDialer gives one stream an outage: until healed, a connection breaks when that stream sends a produce
// request on it, while its fetches go on. A lone broker cannot be made to refuse writes for want of replicas.
func cutDialer(group string, healed *atomic.Bool) func(context.Context, string, string) (net.Conn, error) {
	// A stream's client id is its group, and a request's header has it with its length.
	clientID := append(binary.BigEndian.AppendUint16(nil, uint16(len(group))), group...)
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &cutConn{Conn: conn, clientID: clientID, healed: healed}, nil
	}
}

type cutConn struct {
	net.Conn
	clientID []byte
	healed   *atomic.Bool
}

// Write relies on franz-go writing each request whole.
func (c *cutConn) Write(request []byte) (int, error) {
	const keyAt, clientIDAt, produceKey = 4, 12, 0
	if len(request) > clientIDAt && binary.BigEndian.Uint16(request[keyAt:]) == produceKey && bytes.HasPrefix(request[clientIDAt:], c.clientID) && !c.healed.Load() {
		return 0, &net.OpError{Op: "write", Net: "tcp", Addr: c.RemoteAddr(), Err: syscall.ECONNRESET}
	}
	return c.Conn.Write(request)
}
