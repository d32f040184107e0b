import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's own Java client, with its default settings, as a peer for tests. */
public class Peer {
    public static void main(String[] args) throws Exception {
        if (args[0].equals("produce")) {
            produce(args[1], args[2], Integer.parseInt(args[3]));
        } else {
            consume(args[1], args[2], args[3], args[4]);
        }
    }

    /** Writes keys of every length up to 39 bytes. Each value is its record's number. */
    static void produce(String broker, String topic, int count) throws Exception {
        var random = new Random(1);
        try (var producer = new KafkaProducer<>(Map.<String, Object>of("bootstrap.servers", broker), new ByteArraySerializer(), new ByteArraySerializer())) {
            var sends = new ArrayList<Future<?>>();
            for (int i = 0; i < count; i++) {
                var key = new byte[i % 40];
                random.nextBytes(key);
                sends.add(producer.send(new ProducerRecord<>(topic, key, Integer.toString(i).getBytes(StandardCharsets.UTF_8))));
            }
            for (var send : sends) {
                send.get();
            }
        }
    }

    /** Commits the first record of each partition, and stays in the group until its input ends. */
    static void consume(String broker, String topic, String group, String protocol) {
        var settings = Map.<String, Object>of("bootstrap.servers", broker, "group.id", group, "group.protocol", protocol,
                "auto.offset.reset", "earliest", "enable.auto.commit", false);
        var ended = CompletableFuture.runAsync(() -> new java.util.Scanner(System.in).hasNext());
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (!ended.isDone()) {
                var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    if (record.offset() == 0) {
                        offsets.put(new TopicPartition(topic, record.partition()), new OffsetAndMetadata(1, record.leaderEpoch(), "from Java"));
                    }
                }
                if (!offsets.isEmpty()) {
                    consumer.commitSync(offsets);
                }
            }
        }
    }
}
