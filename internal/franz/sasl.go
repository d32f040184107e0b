package franz

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// Password returns the mechanism of that name for a user and password, or nil if there is none.
func Password(mechanism, user, password string) sasl.Mechanism {
	switch mechanism {
	case "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
	}
	return nil
}

// Bearer returns OAUTHBEARER, which asks for a token at each connection.
func Bearer(token func(context.Context) (string, error)) sasl.Mechanism {
	return bearer{oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		text, err := token(ctx)
		if err != nil {
			return oauth.Auth{}, fmt.Errorf("getting an OAuth token: %w", err)
		}
		return oauth.Auth{Token: text}, nil
	})}
}

var errTokenRefused = errors.New("the broker refused the OAuth token")

// bearer tells a refused token, which comes as a challenge and not as an error code, from an outage.
type bearer struct{ sasl.Mechanism }

func (b bearer) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	session, first, err := b.Mechanism.Authenticate(ctx, host)
	return bearerSession{session}, first, err
}

type bearerSession struct{ sasl.Session }

func (s bearerSession) Challenge(reply []byte) (bool, []byte, error) {
	if len(reply) > 0 {
		return false, nil, fmt.Errorf("%w: %q", errTokenRefused, reply)
	}
	return s.Session.Challenge(reply)
}
