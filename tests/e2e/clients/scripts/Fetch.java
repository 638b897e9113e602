import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;

/** Fetch.java HttpClient|URLConnection URL...: prints each body, or why there is none. */
class Fetch {
    public static void main(String[] args) throws InterruptedException {
        for (int i = 1; i < args.length; i++) {
            try {
                System.out.println(fetch(args[0], URI.create(args[i])));
            } catch (IOException error) {
                System.out.println("failed " + error);
            }
        }
    }

    static String fetch(String library, URI url) throws IOException, InterruptedException {
        if (library.equals("URLConnection")) {
            return new String(url.toURL().openStream().readAllBytes());
        }
        var request = HttpRequest.newBuilder(url).build();
        var response = HttpClient.newHttpClient().send(request, BodyHandlers.ofString());
        return response.statusCode() == 200 ? response.body() : "failed " + response.statusCode();
    }
}
