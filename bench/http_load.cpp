// A closed-loop HTTP load on a port of this machine, which checks every answer. http_load.py builds and runs it.
//
//     http_load PORT FOLDER CONNECTIONS THREADS SECONDS TOLERANCE
//
// Connection i sends FOLDER/i.request again and again. The answer must end in the floats of FOLDER/i.expected.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr double kWarmUpShare = 0.2;

std::atomic<size_t> answers = 0;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void require(bool holds, const std::string& complaint) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", complaint.c_str());
  std::_Exit(1);
}

std::string read_file(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

class Connection {
 public:
  Connection(const std::string& stem, double tolerance)
      : socket_(socket(AF_INET, SOCK_STREAM, 0)),
        request_(read_file(stem + ".request")),
        expected_(read_file(stem + ".expected")),
        tolerance_(tolerance) {}

  void open(int port) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
    require(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0, "cannot connect");
    const int on = 1;
    setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  }

  int descriptor() const { return socket_; }
  double sent_at() const { return sent_at_; }

  void send_request() {
    answer_.clear();
    sent_at_ = now();
    require(write(socket_, request_.data(), request_.size()) == std::ssize(request_), "cannot send");
  }

  /// Gives whether the answer is now whole.
  bool receive() {
    char part[1 << 16];
    const ssize_t count = read(socket_, part, sizeof(part));
    require(count > 0, "the server hung up");
    answer_.append(part, count);
    const size_t head = answer_.find("\r\n\r\n");
    if (head == std::string::npos) return false;
    constexpr std::string_view kLength = "\r\ncontent-length:";
    const char* length = strcasestr(answer_.c_str(), kLength.data());
    require(length != nullptr, "an answer has no length");
    if (answer_.size() < head + 4 + std::strtoul(length + kLength.size(), nullptr, 10)) return false;
    if (!answer_.starts_with("HTTP/1.1 200") || !is_right())
      require(false, "a wrong answer: " + answer_.substr(0, 400));
    return true;
  }

 private:
  bool is_right() const {
    if (answer_.size() < expected_.size()) return false;
    const char* given = answer_.data() + answer_.size() - expected_.size();
    double error = 0, size = 0;
    for (size_t at = 0; at < expected_.size(); at += sizeof(float)) {
      float actual, expected;
      std::memcpy(&actual, given + at, sizeof(float));
      std::memcpy(&expected, expected_.data() + at, sizeof(float));
      error += (actual - expected) * (actual - expected);
      size += expected * expected;
    }
    return std::sqrt(error) <= tolerance_ * std::sqrt(size);
  }

  int socket_;
  std::string request_, expected_, answer_;
  double tolerance_, sent_at_ = 0;
};

/// Gives the seconds that each answer took, of those that came between `from` and `until`.
std::vector<double> drive(int port, std::vector<Connection>& connections, double from, double until) {
  // Connections open one by one during the warm-up. Triton gives a new one to its first idle thread, so those that
  // opened together would share one.
  const double start = now(), gap = (from - start) * 0.8 / connections.size();
  std::vector<pollfd> watched;
  std::vector<double> latencies;
  for (size_t open = connections.size(); open > 0;) {
    while (watched.size() < connections.size() && now() >= start + gap * watched.size()) {
      Connection& connection = connections[watched.size()];
      connection.open(port);
      connection.send_request();
      watched.push_back({connection.descriptor(), POLLIN, 0});
    }
    const bool is_opening = watched.size() < connections.size();
    const int ready = poll(watched.data(), watched.size(), is_opening ? 1 : 60'000);
    require(ready > 0 || is_opening, "no answer for a minute");
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].revents == 0 || !connections[i].receive()) continue;
      const double moment = now();
      ++answers;
      if (moment >= until) {
        watched[i].fd = -1;
        --open;
        continue;
      }
      if (moment >= from) latencies.push_back(moment - connections[i].sent_at());
      connections[i].send_request();
    }
  }
  return latencies;
}

}  // namespace

int main(int count, char** arguments) {
  require(count == 7, "usage: http_load PORT FOLDER CONNECTIONS THREADS SECONDS TOLERANCE");
  const int port = std::atoi(arguments[1]), connections = std::atoi(arguments[3]), threads = std::atoi(arguments[4]);
  const double seconds = std::atof(arguments[5]);
  std::vector<std::vector<Connection>> shares(threads);
  for (int i = 0; i < connections; ++i) {
    const std::string stem = std::string(arguments[2]) + "/" + std::to_string(i);
    shares[i % threads].emplace_back(stem, std::atof(arguments[6]));
  }
  const double start = now(), from = start + kWarmUpShare * seconds;
  std::vector<std::vector<double>> each(threads);
  std::vector<std::thread> workers;
  for (int i = 0; i < threads; ++i)
    workers.emplace_back([&, i] { each[i] = drive(port, shares[i], from, from + seconds); });
  std::vector<double> all;
  for (int i = 0; i < threads; ++i) {
    workers[i].join();
    all.insert(all.end(), each[i].begin(), each[i].end());
  }
  require(!all.empty(), "no answer came in time");
  std::ranges::sort(all);
  const double busy = static_cast<double>(std::clock()) / CLOCKS_PER_SEC / threads / (now() - start);
  std::printf("%f %f %f %f %zu\n", all.size() / seconds, all[all.size() / 2] * 1e3, all[all.size() * 99 / 100] * 1e3,
              busy, answers.load());
}
