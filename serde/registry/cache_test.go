package registry

import "testing"

func TestPeekSeesNeitherAnotherKeyNorOneThatWasForgotten(t *testing.T) {
	c := newCache[string, int](nil, 2)
	want := func(key string, value int, found bool) {
		t.Helper()
		if got, ok := c.peek(key, 0); got != value || ok != found { // Every key has the same hint.
			t.Errorf("%s: got %d, %t", key, got, ok)
		}
	}
	c.answers.put("a", 1)
	c.answers.put("b", 2)
	want("b", 2, true)
	want("c", 0, false)
	want("a", 1, true)
	c.answers.put("a", 3)
	want("a", 3, true)
	c.answers.put("c", 4)
	want("a", 0, false)
	want("b", 2, true)
}
