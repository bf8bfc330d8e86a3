// C++ objects in known numbers. Each step adds 300 orders and deletes 50 refunds.
#include "../subject.h"

#include <memory>
#include <vector>

namespace shop {
struct Record {
    virtual ~Record() = default;
    long id = 0;
};
struct Audited {
    virtual void audit() {}
};
struct Order : Record {
    char note[84] = {};
};
// As large as an order, so that only its table tells them apart.
struct Refund : Record, Audited {
    char note[76] = {};
};
template <class T> struct Box : Record {
    T content{};
};
struct Customer {
    long id[20] = {};
};
} // namespace shop

int main() {
    std::vector<shop::Record *> records, refunds;
    std::vector<std::shared_ptr<shop::Customer>> customers;
    for (int i = 0; i < 1000; i++) records.push_back(new shop::Order);
    for (int i = 0; i < 700; i++) refunds.push_back(new shop::Refund);
    for (int i = 0; i < 30; i++) records.push_back(new shop::Box<int>);
    for (int i = 0; i < 20; i++) customers.push_back(std::make_shared<shop::Customer>());
    for (;;) {
        checkpoint("%zu", records.size() + customers.size());
        for (int i = 0; i < 300; i++) records.push_back(new shop::Order);
        for (int i = 0; i < 50; i++) delete refunds.back(), refunds.pop_back();
    }
}
