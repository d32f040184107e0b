package franz

import (
	"errors"
	"testing"

	"github.com/spillway-streams/spillway/internal/kafka"
	"github.com/spillway-streams/spillway/record"
)

func TestABatchIsAcknowledgedUpToItsFirstFailureWhateverTheOrderOfAnswers(t *testing.T) {
	first, later := errors.New("first"), errors.New("later")
	for _, c := range []struct {
		results []error
		want    int
		err     error
	}{
		{[]error{nil, first, nil, later}, 1, first},
		{[]error{nil, nil, nil, nil}, 4, nil}, // It can get the same sending again.
		{[]error{first, later, later, nil}, 0, first},
	} {
		w := pack(kafka.Partition{Topic: "out"}, []*record.Record{{}, {}, {}, {}})
		for answered, i := range []int{3, 0, 2, 1} {
			if last := w.answer(&w.records[i], c.results[i]); last != (answered == 3) {
				t.Fatalf("answer %d of 4 was taken for the last: %t", answered+1, last)
			}
		}
		if got := w.finish(); got.Acknowledged != c.want || !errors.Is(got.Err, c.err) {
			t.Errorf("with %v, %d are acknowledged and then comes %v", c.results, got.Acknowledged, got.Err)
		}
	}
}
