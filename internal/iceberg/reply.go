package iceberg

import (
	"errors"
	"reflect"

	"github.com/apache/iceberg-go/catalog/rest"
)

var restPackage = reflect.TypeFor[rest.Catalog]().PkgPath()

// restReply returns the HTTP status behind an error of a REST catalog, or 0, and whether its body was
// a catalog's. The library keeps both in a type that it does not export.
func restReply(err error) (status int, own bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		if reply := reflect.ValueOf(err); reply.Kind() == reflect.Struct && reply.Type().PkgPath() == restPackage {
			sent, kind, code := reply.FieldByName("statusCode"), reply.FieldByName("Type"), reply.FieldByName("Code")
			if sent.CanInt() && kind.IsValid() && code.IsValid() {
				return int(sent.Int()), !kind.IsZero() || !code.IsZero()
			}
		}
		if several, ok := err.(interface{ Unwrap() []error }); ok {
			for _, inner := range several.Unwrap() {
				status, own = restReply(inner)
				if status != 0 {
					return status, own
				}
			}
		}
	}
	return 0, false
}

// fromGateway reports whether something in front of a REST catalog answered in its place. The library
// takes any 404 for a missing table, and an ingress gives one while its catalog is being deployed.
func fromGateway(err error) bool {
	status, own := restReply(err)
	return status != 0 && !own
}
