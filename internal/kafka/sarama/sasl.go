package sarama

import (
	"context"
	"fmt"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/sasl"

	mechanisms "github.com/spillway-streams/spillway/internal/kafka/sasl"
)

// scramClient is the SCRAM exchange, which sarama leaves to its users.
type scramClient struct {
	mechanism sarama.SASLMechanism
	session   sasl.Session
	// first is the opening message, until it has been sent.
	first []byte
	done  bool
}

func (s *scramClient) Begin(user, password, authzID string) (err error) {
	s.session, s.first, err = mechanisms.Password(string(s.mechanism), user, password, authzID).Authenticate(context.Background(), "")
	return err
}

func (s *scramClient) Step(challenge string) (string, error) {
	if first := s.first; first != nil {
		s.first = nil
		return string(first), nil
	}
	done, response, err := s.session.Challenge([]byte(challenge))
	s.done = done
	return string(response), err
}

func (s *scramClient) Done() bool { return s.done }

// tokenFunc is a sarama.AccessTokenProvider.
type tokenFunc func() (string, error)

func (f tokenFunc) Token() (*sarama.AccessToken, error) {
	token, err := f()
	if err != nil {
		return nil, fmt.Errorf("getting an OAuth token: %w", err)
	}
	return &sarama.AccessToken{Token: token}, nil
}
