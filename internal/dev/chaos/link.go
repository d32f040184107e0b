//go:build linux

package main

import (
	"net"
	"sync"
)

// flow is what a link does with bytes.
type flow int

const (
	open flow = iota
	// blackHole drops all bytes, and deaf those of the brokers. A connection that has lost some is reset when the link heals.
	blackHole
	deaf
	// delayed holds all bytes, and delivers them when the link heals, even if their sender has hung up.
	delayed
)

// link is one app's way to the brokers: a loopback TCP proxy for each.
type link struct {
	// proxies maps a broker's address to its proxy's.
	proxies   map[string]string
	listeners []net.Listener
	pumps     sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	flow    flow
	closed  bool
	// pipes says of each connection whether it has lost bytes.
	pipes map[*pipe]bool
}

type pipe struct{ app, broker *net.TCPConn }

func (p *pipe) reset() {
	for _, conn := range []*net.TCPConn{p.app, p.broker} {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
}

func newLink(brokers []string) (*link, error) {
	l := &link{proxies: map[string]string{}, pipes: map[*pipe]bool{}}
	l.changed = sync.NewCond(&l.mu)
	for _, broker := range brokers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			l.close()
			return nil, err
		}
		l.listeners, l.proxies[broker] = append(l.listeners, listener), listener.Addr().String()
		l.pumps.Go(func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				l.pumps.Go(func() { l.serve(conn.(*net.TCPConn), broker) })
			}
		})
	}
	return l, nil
}

func (l *link) serve(app *net.TCPConn, broker string) {
	conn, err := net.Dial("tcp", broker)
	if err != nil {
		_ = app.SetLinger(0) // A reset is the nearest thing to the broker's refusal.
		_ = app.Close()
		return
	}
	p := &pipe{app, conn.(*net.TCPConn)}
	defer p.reset()
	l.mu.Lock()
	closed := l.closed
	l.pipes[p] = false
	l.mu.Unlock()
	if !closed {
		var replies sync.WaitGroup
		replies.Go(func() { l.pump(p, p.broker, p.app) })
		l.pump(p, p.app, p.broker)
		replies.Wait()
	}
	l.mu.Lock()
	delete(l.pipes, p)
	l.mu.Unlock()
}

func (l *link) pump(p *pipe, from, to *net.TCPConn) {
	defer func() { _ = to.Close() }()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if n > 0 && l.passes(p, from) {
			_, err = to.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

func (l *link) passes(p *pipe, from *net.TCPConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.flow == delayed {
		l.changed.Wait()
	}
	if l.flow == blackHole || (l.flow == deaf && from == p.broker) {
		l.pipes[p] = true
		return false
	}
	return true
}

func (l *link) set(f flow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flow = f
	for p, damaged := range l.pipes {
		if damaged {
			p.reset()
		}
	}
	l.changed.Broadcast()
}

// reset cuts every connection.
func (l *link) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for p := range l.pipes {
		p.reset()
	}
}

func (l *link) close() {
	for _, listener := range l.listeners {
		_ = listener.Close()
	}
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.reset()
	l.set(open)
	l.pumps.Wait()
}
