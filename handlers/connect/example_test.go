package connect_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spillway-streams/spillway/handlers"
	"github.com/spillway-streams/spillway/handlers/connect"
)

func Example() {
	settings, err := connect.ReadFile("testdata/orders.properties")
	if err != nil {
		log.Fatal(err)
	}
	policy, err := settings.Policy(nil) // for processor.Config.Policy
	if err != nil {
		log.Fatal(err)
	}
	for attempt := 1; attempt <= 3; attempt++ {
		fmt.Println(policy.Inner.Handle(context.Background(), handlers.Failure{Retriable: true, Attempt: attempt}))
	}
	// Output:
	// retry after 300ms
	// retry after 600ms
	// retry after 1.2s
}

func ExampleSettings_Policy() {
	_, err := connect.Settings{"errors.tolerance": "resource"}.Policy(nil)
	fmt.Println(err)
	// Output: errors.tolerance is "resource"; the legal values are none and all
}
