import java.util.HashMap;
import java.util.Map;

/** One line from the harness. */
record Order(String verb, Map<String, String> fields) {
    static Order parse(String line) {
        String[] words = line.split(" ");
        var fields = new HashMap<String, String>();
        for (int i = 1; i < words.length; i++) {
            String[] pair = words[i].split("=", 2);
            fields.put(pair[0], pair[1]);
        }
        return new Order(words[0], fields);
    }

    String text(String key) {
        return fields.get(key);
    }

    long number(String key) {
        return Long.parseLong(text(key));
    }
}
