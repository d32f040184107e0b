package datum

import "time"

// Item says where a value stands, and what its schema says of it.
type Item struct {
	// Name is a field's name or a map's key. It is empty in a list.
	Name string
	Type *Type
	// Union is set if Type is one of its branches.
	Union *Type
	// Implied is set if the payload leaves the field out, and the value is its schema's default.
	Implied bool
}

// Visitor takes a payload's values in order. It keeps its own first error, and ignores what follows.
type Visitor interface {
	Null(Item)
	Bool(Item, bool)
	Int(Item, int64)
	Float(Item, float64)
	// Number takes an exact number in JSON's syntax.
	Number(Item, string)
	Text(Item, string)
	Bytes(Item, string)
	Instant(Item, time.Time)
	Duration(Item, time.Duration)
	// JSON takes a whole value as JSON text, whose parts Item.Type describes.
	JSON(Item, string)
	// List and Object each begin a value that has the items up to its End.
	List(Item)
	Object(Item)
	End()
	// Refuse says that the item means nothing. The reason must not quote it.
	Refuse(at Item, reason string)
}

// Reader knows the payloads of one type.
type Reader interface {
	// Visit hands over a payload that has been checked.
	Visit(payload []byte, name string, to Visitor) error
}

// Carrier gives a public type a Reader without adding to its API. The type embeds it under an
// unexported alias, and has a method Payload() []byte.
type Carrier struct{ reader Reader }

// Carry returns the Carrier of a reader.
func Carry(reader Reader) Carrier { return Carrier{reader} }

func (c Carrier) carried() Reader { return c.reader }

type carrying interface{ carried() Reader }

var _ carrying = Carrier{}

// Of returns the reader and the payload of a value that embeds a Carrier. Otherwise the reader is nil.
func Of(value any) (Reader, []byte) {
	if v, ok := value.(interface {
		carrying
		Payload() []byte
	}); ok {
		return v.carried(), v.Payload()
	}
	return nil, nil
}
