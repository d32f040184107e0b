//go:build linux

package main

import (
	"encoding/json"
	"net/http"
	"sync"
)

// health is how the store answers.
type health int

const (
	up          health = iota
	unavailable        // It answers 503.
	silent             // It stores a batch, and hangs up without an answer.
)

// store is the destination of the apps' sink. It remembers which records it was given.
type store struct {
	mu     sync.Mutex
	health health
	// failed counts the requests since health was set, unless that is up.
	failed int
	has    map[int]bool
}

func (s *store) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var numbers []int
	err := json.NewDecoder(r.Body).Decode(&numbers)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.health != up {
		s.failed++
	}
	if err != nil || s.health == unavailable {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	for _, number := range numbers {
		s.has[number] = true
	}
	if s.health == silent {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *store) set(h health) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.health, s.failed = h, 0
}

func (s *store) failures() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}

func (s *store) holds(number int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.has[number]
}
