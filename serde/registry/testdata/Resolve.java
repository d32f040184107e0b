import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HexFormat;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;
import org.apache.avro.util.RandomData;

/**
 * Reads lines of a writer's schema, a tab and a reader's schema. For each, it writes random data,
 * resolves them, and prints a line for each datum: the pair's number, the datum in hex, and either
 * the result in hex as the reader's schema encodes it, or "refused".
 */
public class Resolve {
  public static void main(String[] args) throws Exception {
    // The fast reader plans ahead. The resolving decoder is the one that the specification describes.
    GenericData data = new GenericData().setFastReaderEnabled(false);
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    int pair = 0;
    for (String line; (line = in.readLine()) != null; pair++) {
      Schema writer = new Schema.Parser().parse(line.split("\t")[0]);
      Schema reader = new Schema.Parser().parse(line.split("\t")[1]);
      for (Object datum : new RandomData(writer, Integer.parseInt(args[0]), pair)) {
        byte[] written = encode(writer, datum);
        String result;
        try {
          // Avro 1.12.2 checks an array's count against the size of the reader's items, which can be larger than the writer's.
          byte[] padded = Arrays.copyOf(written, written.length + 4096);
          Object read = new GenericDatumReader<>(writer, reader, data).read(null, DecoderFactory.get().binaryDecoder(padded, null));
          result = HexFormat.of().formatHex(encode(reader, read));
        } catch (AvroRuntimeException refused) {
          result = "refused";
        }
        System.out.println(pair + "," + HexFormat.of().formatHex(written) + "," + result);
      }
    }
  }

  static byte[] encode(Schema schema, Object datum) throws IOException {
    var out = new ByteArrayOutputStream();
    new GenericDatumWriter<>(schema).write(datum, EncoderFactory.get().directBinaryEncoder(out, null));
    return out.toByteArray();
  }
}
