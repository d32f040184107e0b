package iceberg

import (
	"context"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"time"

	icebergio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/io/gocloud/blobfs"
	_ "github.com/apache/iceberg-go/io/gocloud/s3" // It registers the schemes that init takes over.
	"github.com/apache/iceberg-go/utils"
	"github.com/maypok86/otter/v2"
)

// The library makes a new S3 client, with new connections and a new search for credentials, each time
// that a table or a catalog wants its files. Spillway's calls share one for each bucket and settings.
// The library has no way to call a factory that was replaced, so s3n keeps its own, and makes the clients.
func init() {
	for _, scheme := range []string{"s3", "s3a"} {
		icebergio.Unregister(scheme)
		icebergio.Register(scheme, openS3)
	}
}

// s3ClientLife lets credentials that are rotated in a file be found.
const s3ClientLife = 5 * time.Minute

type s3Client struct {
	files *blobfs.FileIO
	made  time.Time
}

var s3Clients = otter.Must(&otter.Options[string, s3Client]{MaximumSize: 256, Executor: func(upkeep func()) { upkeep() }})

func openS3(ctx context.Context, location *url.URL, properties map[string]string) (icebergio.IO, error) {
	open := func() (icebergio.IO, error) {
		return icebergio.LoadFS(ctx, maps.Clone(properties), "s3n://"+location.Host)
	}
	if ctx.Value(durableKey{}) == nil || utils.GetAwsConfig(ctx) != nil {
		return open()
	}
	// A table's own properties are among these, and change with every commit.
	settings := maps.Clone(properties)
	maps.DeleteFunc(settings, func(key, _ string) bool {
		return !strings.HasPrefix(key, "s3.") && !strings.HasPrefix(key, "client.") && key != "token"
	})
	key := fmt.Sprintf("%q %q", location.Host, settings)
	client, found := s3Clients.GetIfPresent(key)
	if !found || time.Since(client.made) > s3ClientLife {
		opened, err := open()
		files, ok := opened.(*blobfs.FileIO)
		if !ok {
			return opened, err
		}
		client = s3Client{files: files, made: time.Now()}
		s3Clients.Set(key, client)
	}
	return blobfs.New(ctx, client.files.Bucket, blobfs.DefaultObjectLocationExtractor(location.Host, "s3", "s3a", "s3n", "oss")), nil
}
