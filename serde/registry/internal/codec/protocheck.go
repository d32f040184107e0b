package codec

import (
	"errors"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// protoWalk checks a Protobuf payload against its descriptor and the limits.
type protoWalk struct {
	budget
	known *dynamicpb.Types
	// unsure is set on meeting a message that is not proto3. Its required fields and its rules for
	// strings are left to the real decoder.
	unsure bool
}

// message checks the fields of a message, or of the group numbered group, and returns what follows
// them. A nil descriptor stands for a group that the schema does not know.
func (w *protoWalk) message(message protoreflect.MessageDescriptor, data []byte, depth int, group protowire.Number) ([]byte, error) {
	if depth > w.limits.Depth {
		return nil, w.tooDeep()
	}
	strict := message != nil && message.Syntax() == protoreflect.Proto3
	w.unsure = w.unsure || !strict
	var last [anyValField + 1][]byte
	for len(data) > 0 {
		number, wire, n := protowire.ConsumeTag(data)
		if n < 0 || number > protowire.MaxValidNumber {
			return nil, malformed("a Protobuf tag is cut short or not valid")
		}
		data = data[n:]
		if wire == protowire.EndGroupType && number == group {
			return data, nil
		}
		if !w.spend() {
			return nil, w.tooMany()
		}
		field := w.field(message, number)
		var err error
		switch wire {
		case protowire.StartGroupType:
			var inner protoreflect.MessageDescriptor
			if field != nil && field.Kind() == protoreflect.GroupKind {
				inner = field.Message()
			}
			data, err = w.message(inner, data, depth+1, number)
		case protowire.BytesType:
			content, n := protowire.ConsumeBytes(data)
			if n < 0 {
				return nil, cutShort(field)
			}
			data = data[n:]
			if number <= anyValField {
				last[number] = content
			}
			err = w.content(field, content, depth, strict)
		default:
			n = protowire.ConsumeFieldValue(number, wire, data)
			if n < 0 {
				return nil, cutShort(field)
			}
			data = data[n:]
		}
		if err != nil {
			return nil, err
		}
	}
	if group != 0 {
		return nil, malformed("a Protobuf group has no end")
	}
	if message != nil && message.FullName() == anyMessage {
		return nil, w.packed(last[anyURLField], last[anyValField], depth)
	}
	return nil, nil
}

func (w *protoWalk) field(message protoreflect.MessageDescriptor, number protowire.Number) protoreflect.FieldDescriptor {
	if message == nil {
		return nil
	}
	if field := message.Fields().ByNumber(number); field != nil || !message.ExtensionRanges().Has(number) {
		return field
	}
	if extension, err := w.known.FindExtensionByNumber(message.FullName(), number); err == nil {
		return extension.TypeDescriptor()
	}
	return nil
}

// content checks the inside of a length-delimited field.
func (w *protoWalk) content(field protoreflect.FieldDescriptor, content []byte, depth int, strict bool) error {
	if field == nil {
		return nil
	}
	wire := protowire.VarintType
	switch field.Kind() {
	case protoreflect.MessageKind:
		_, err := w.message(field.Message(), content, depth+1, 0)
		return err
	case protoreflect.StringKind:
		if strict && !utf8.Valid(content) {
			return malformed("Protobuf field %s is not UTF-8", field.FullName())
		}
		return nil
	case protoreflect.BytesKind, protoreflect.GroupKind:
		return nil
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		wire = protowire.Fixed32Type
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		wire = protowire.Fixed64Type
	default:
	}
	for field.IsList() && len(content) > 0 {
		n := protowire.ConsumeFieldValue(field.Number(), wire, content)
		if n < 0 {
			return cutShort(field)
		}
		content = content[n:]
		if !w.spend() {
			return w.tooMany()
		}
	}
	return nil
}

// packed holds the message inside an Any to the limits, since JSON opens it. To a decoder it is
// only bytes, so it need not be well formed.
func (w *protoWalk) packed(url, value []byte, depth int) error {
	if inner, err := w.known.FindMessageByURL(string(url)); err == nil {
		if _, err := w.message(inner.Descriptor(), value, depth+1, 0); errors.Is(err, ErrOverLimit) {
			return err
		}
	}
	return nil
}

func cutShort(field protoreflect.FieldDescriptor) error {
	if field == nil {
		return malformed("a Protobuf field that the schema does not have is cut short or not valid")
	}
	return malformed("Protobuf field %s is cut short or not valid", field.FullName())
}
