// The C++ services of the verdict scoreboard; cases.c explains the arguments.
#include "../subject.h"
#include "../pace.h"
#include <array>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

namespace shop {

long step, attached_at;

[[gnu::noipa]] void serve_request() {
    std::vector<std::string> fields;
    for (int i = 0; i < 6; i++) fields.emplace_back(20 + rand() % 4000, 'x');
    keep(fields.data());
}

[[gnu::noipa]] void lru_cache() {
    static std::list<std::string> entries;
    do entries.emplace_front(4000 + rand() % 8000, 'x');
    while (entries.size() <= 2500);
    entries.pop_back();
}

// A few names are common, and most are rare.
[[gnu::noipa]] void interning() {
    static std::unordered_map<int, std::string> names;
    if (step >= attached_at) names.try_emplace(rand() % (1 + rand() % 600), 20000, 'x');
}

// The consumer is away for three seconds in every ten.
[[gnu::noipa]] void backlog() {
    static std::deque<std::string> queue;
    queue.emplace_back(50000, 'x');
    for (int i = 0; i < 2 && step % 500 >= 150 && !queue.empty(); i++) queue.pop_front();
}

[[gnu::noipa]] void growing_vector() {
    static std::vector<std::array<char, 1000>> log;
    for (int i = 0; i < 20; i++) log.push_back({1}); // culprit: growing_vector
}

[[gnu::noipa]] void sessions() {
    static std::map<long, std::string> open;
    open.emplace(step, std::string(12000, 'x')); // culprit: sessions
    if (rand() % 4) open.erase(step);
}

struct Node {
    std::shared_ptr<Node> peer;
    char payload[300] = {1};
};

[[gnu::noipa]] void cycles() {
    for (int i = 0; i < 10; i++) {
        auto node = std::make_shared<Node>(); // culprit: cycles
        node->peer = node;
        keep(node.get());
    }
}

} // namespace shop

int main(int argc, char **argv) {
    using namespace shop;
    CHECK(argc == 3);
    srand(attached_at = atol(argv[2]));
    for (;; step++) {
        if (step == attached_at) checkpoint("ready");
        if (step >= attached_at) pace(20);
        serve_request();
        CASE(lru_cache), CASE(interning), CASE(backlog);
        CASE(growing_vector), CASE(sessions), CASE(cycles);
    }
}
